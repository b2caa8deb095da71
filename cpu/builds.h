// The instruction sets that were built, and the one in use.
#pragma once

#include <string>
#include <vector>

namespace jaxacts {

// Those that this processor has too, best last. The best is in use at first.
std::vector<std::string> AvailableLevels();
std::string CurrentLevel();
void UseLevel(const std::string& name);

// The processor's best, whether or not it was built.
std::string BestLevel();

}  // namespace jaxacts
