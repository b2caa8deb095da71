// The GPU's approximate instructions and maths library; see ops/scalar.h.
// emulator/approximate.h has the instructions' documented errors.
#pragma once

#define JAXACTS_OP __device__ __forceinline__
#define JAXACTS_SETUP __host__ __device__ __forceinline__

#include "ops/scalar.h"

namespace jaxacts {

JAXACTS_OP float Exp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

JAXACTS_OP float Log2(float x) {
  asm("lg2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

JAXACTS_OP float Rcp(float x) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

JAXACTS_OP float FastSqrt(float x) {
  asm("sqrt.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

template <Scalar T>
JAXACTS_OP T MaxOrNan(T x, T bound) {
  return x < bound ? bound : x;
}
template <Scalar T>
JAXACTS_OP T MinOrNan(T x, T bound) {
  return x > bound ? bound : x;
}

#if __CUDA_ARCH__ >= 800
JAXACTS_OP float MaxOrNan(float x, float bound) {
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(x) : "f"(bound));
  return x;
}

JAXACTS_OP float MinOrNan(float x, float bound) {
  asm("min.NaN.f32 %0, %0, %1;" : "+f"(x) : "f"(bound));
  return x;
}
#endif

// ops/logit_cap.h's, at no cost: an instruction can clamp its own result to [0, 1].
JAXACTS_OP float AtMostOne(float x) { return __saturatef(x); }

// These are long. One copy per kernel, and not one per element, keeps the build short.
#define JAXACTS_LIBRARY __device__ __noinline__ inline

JAXACTS_LIBRARY double Exp2(double x) { return exp2(x); }
JAXACTS_LIBRARY double Log2(double x) { return log2(x); }
JAXACTS_LIBRARY double Rcp(double x) { return 1 / x; }
JAXACTS_LIBRARY double FastSqrt(double x) { return sqrt(x); }
JAXACTS_LIBRARY double Expm1(double x) { return expm1(x); }
JAXACTS_LIBRARY double Log1p(double x) { return log1p(x); }
JAXACTS_LIBRARY double Erfc(double x) { return erfc(x); }
JAXACTS_LIBRARY double Ln(double x) { return log(x); }
JAXACTS_OP float Ln(float x) { return logf(x); }

template <Scalar T>
JAXACTS_LIBRARY T Power(T x, T exponent) {
  return pow(x, exponent);
}
template <Scalar T>
JAXACTS_LIBRARY T Sine(T x) {
  return sin(x);
}
template <Scalar T>
JAXACTS_LIBRARY T Cosine(T x) {
  return cos(x);
}

}  // namespace jaxacts
