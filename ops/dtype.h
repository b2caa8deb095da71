// The types in which the kernels' arrays are stored.
#pragma once

namespace jaxacts {

// From the least precise to the most, so that they can be compared.
enum class Dtype { kBfloat16, kFloat16, kFloat32, kFloat64 };
using enum Dtype;

template <Dtype kDtype>
inline constexpr bool kIs16Bit = kDtype <= kFloat16;

}  // namespace jaxacts
