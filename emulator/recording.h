// While a recording is on, launches are noted and not run. devtools/sass replays them on the real
// machine code, to count its instructions.
#pragma once

#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "emulator/threads.h"

namespace jaxacts::emulator {

struct LaunchShape {
  const char* kernel;  // Mangled, as part of a type's name.
  dim3 blocks;
  unsigned threads;
};

struct RecordedLaunch {
  LaunchShape shape;
  std::string parameters;  // Laid out as a GPU receives them.
};

inline std::mutex recording_mutex;
inline std::optional<std::vector<RecordedLaunch>> recording;

struct Argument {
  const void* data;
  size_t size, alignment;
};

// Returns whether a recording is on.
[[gnu::noinline]] inline bool Record(LaunchShape shape, std::initializer_list<Argument> arguments) {
  const std::lock_guard lock(recording_mutex);
  if (!recording) return false;
  RecordedLaunch launch{shape};
  for (const auto [data, size, alignment] : arguments) {
    launch.parameters.append(-launch.parameters.size() % alignment, '\0');
    launch.parameters.append(static_cast<const char*>(data), size);
  }
  recording->push_back(launch);
  return true;
}

}  // namespace jaxacts::emulator
