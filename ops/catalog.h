// Lists the kernels of a backend: every pass that each activation's members allow, and those of the
// softmax family.
#pragma once

#include <type_traits>

#include "activations.h"  // Written by CMake from ops/activations/.
#include "ops/cross_entropy.h"
#include "ops/kernel_table.h"
#include "ops/passes.h"
#include "ops/softmax.h"

namespace jaxacts {

// A functor's parameters are its constructor's arguments, or else its members in order.
template <class F, class T>
concept TakesOne = !std::is_empty_v<F> && requires(T p) { F{p}; };
template <class F, class T>
concept TakesTwo = !std::is_empty_v<F> && requires(T p) { F{p, p}; };

template <class F, class T>
concept HasSlope = requires(F f, T x) { f.Slope(x); };
template <class F, class T>
concept InvertsOutput = requires(F f, T y) { f.SlopeFromOutput(y); };
template <class F, class T>
concept InvertsMask = requires(F f, T x) { f.Side(x); };
template <class F>
concept FusesBias = F::kFusesBias;
template <class F>
concept FusesGate = F::kFusesGate;
template <class F>
concept LearnsParameter = F::kLearnsParameter;

template <class Backend, class F>
class Catalog {
 public:
  static void AddTo(KernelTable& table) {
    Add<Forward<F>>(table);
    if constexpr (HasSlope<F, T>) Add<BackwardFromInput<F>>(table);
    if constexpr (InvertsOutput<F, T>) Add<BackwardFromOutput<F>>(table);
    if constexpr (InvertsMask<F, T>) {
      Add<ForwardWithMask<F>>(table);
      Add<BackwardFromMask<F>>(table);
    }
    if constexpr (FusesGate<F>) {
      Add<GatedForward<F>>(table);
      Add<GatedBackward<F>>(table);
    }
    if constexpr (LearnsParameter<F>) {
      AddOne<LearnedForward<F>>(table);
      AddOne<LearnedBackward<F>>(table);
    }
  }

 private:
  using T = typename Backend::Real;

  template <class Pass>
  static void Add(KernelTable& table) {
    AddOne<Pass>(table);
    if constexpr (FusesBias<F> || Pass::kSignature.arity == 2) AddOne<Biased<Pass>>(table);
  }

  template <class Pass>
  static constexpr int kParameters = Pass::kSignature.columns == Columns::kParameter ? 0
                                     : TakesTwo<F, T> ? 2
                                                      : TakesOne<F, T>;

  template <class Pass>
  static void AddOne(KernelTable& table) {
    table.Add(
        MapKernel{F::kName, Pass::kSignature, Backend::kDigits, kParameters<Pass>, Run<Pass>});
  }

  template <class Pass>
  static const char* Run(const MapWork& work, void* context) {
    const double* p = work.parameters;
    if constexpr (kParameters<Pass> == 2) {
      return Backend::Map(Pass{F{T(p[0]), T(p[1])}}, work, context);
    } else if constexpr (kParameters<Pass> == 1) {
      return Backend::Map(Pass{F{T(p[0])}}, work, context);
    } else {
      return Backend::Map(Pass{}, work, context);
    }
  }
};

template <class Backend, template <class, int> class... F>
void AddActivations(KernelTable& table) {
  (Catalog<Backend, F<typename Backend::Real, Backend::kDigits>>::AddTo(table), ...);
}

template <class Backend, class Pass>
void AddRowKernel(KernelTable& table, Save save = Pass::kSave) {
  table.Add(RowKernel{Pass::kName, Pass::kDirection, save, Backend::kDigits,
                      Backend::template Rows<Pass>});
}

// Backend has Real, the type that its arithmetic runs in, kDigits, Map(pass, work, context) and
// Rows<Pass>(work, context).
template <class Backend>
void AddKernels(KernelTable& table) {
  using T = typename Backend::Real;
  AddActivations<Backend, JAXACTS_ACTIVATIONS>(table);
  AddRowKernel<Backend, SoftmaxForward<T>>(table);
  AddRowKernel<Backend, SoftmaxBackward<T, Save::kInput>>(table);
  AddRowKernel<Backend, SoftmaxBackward<T, Save::kOutput>>(table);
  AddRowKernel<Backend, LogSoftmaxForward<T>>(table);
  AddRowKernel<Backend, LogSoftmaxBackward<T>>(table, Save::kInput);
  AddRowKernel<Backend, LogSoftmaxBackward<T>>(table, Save::kOutput);
  AddRowKernel<Backend, CrossEntropyForward<T>>(table);
  AddRowKernel<Backend, CrossEntropyBackward<T>>(table);
}

}  // namespace jaxacts
