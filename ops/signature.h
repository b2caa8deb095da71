// What tells apart the kernels of one function.
#pragma once

namespace jaxacts {

enum class Direction { kForward, kBackward };

// What the forward pass keeps. kMask is the output and one bit per element.
enum class Save { kInput, kOutput, kMask };

}  // namespace jaxacts
