#pragma once

#include <stdexcept>

namespace jaxacts::emulator {

// Something that a kernel must not do, or that the emulator cannot.
struct Fault : std::runtime_error {
  using std::runtime_error::runtime_error;
};

}  // namespace jaxacts::emulator
