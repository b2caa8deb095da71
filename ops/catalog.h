// Lists a family's kernels for a backend: every pass that each activation's members allow, or the
// row passes that the family names.
//
// A backend has kDtype, Real, the type that its arithmetic runs in, kAccuracy, the dtype that its
// functors are made for, Map(pass, work, context) and Rows(pass, work, context).
#pragma once

#include <type_traits>
#include <utility>

#include "ops/family.h"
#include "ops/gated_passes.h"
#include "ops/kernel.h"
#include "ops/passes.h"

namespace jaxacts {

// A functor's parameters are its constructor's arguments, or else its members in order.
template <class F, class T, size_t... kIndices>
constexpr int CountParameters(std::index_sequence<kIndices...>) {
  if constexpr (sizeof...(kIndices) == 0 || std::is_empty_v<F>) {
    return 0;
  } else if constexpr (requires { F{T(kIndices)...}; }) {
    return sizeof...(kIndices);
  } else {
    return CountParameters<F, T>(std::make_index_sequence<sizeof...(kIndices) - 1>());
  }
}

template <class F, class T>
inline constexpr int kParameterCount = CountParameters<F, T>(std::make_index_sequence<16>());

template <class F, class T, size_t... kIndices>
JAXACTS_SETUP F Construct(const double* parameters, std::index_sequence<kIndices...>) {
  return F{T(parameters[kIndices])...};
}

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
    if constexpr (!ChangesUp<F>) AddUngated(table);
    if constexpr (FusesGate<F>) {
      Add<GatedForward<F>>(table);
      Add<GatedBackward<F>>(table);
      Add<GatedForwardWithMask<F, Backend::kDtype>>(table);
      Add<GatedBackwardFromMask<F>>(table);
    }
  }

 private:
  using T = typename Backend::Real;

  static void AddUngated(KernelTable& table) {
    Add<Forward<F>>(table);
    if constexpr (HasSlope<F, T>) Add<BackwardFromInput<F>>(table);
    if constexpr (InvertsOutput<F, T>) Add<BackwardFromOutput<F>>(table);
    if constexpr (InvertsMask<F, T>) {
      Add<ForwardWithMask<F>>(table);
      Add<BackwardFromMask<F>>(table);
    }
    if constexpr (LearnsParameter<F>) {
      AddOne<LearnedForward<F>>(table);
      AddOne<LearnedBackward<F>>(table);
    }
  }

  template <class Pass>
  static void Add(KernelTable& table) {
    AddOne<Pass>(table);
    if constexpr (FusesBias<F> || Pass::kSignature.arity == 2) AddOne<Biased<Pass>>(table);
  }

  template <class Pass>
  static constexpr int kParameters =
      Pass::kSignature.columns == Columns::kParameter ? 0 : kParameterCount<F, T>;

  template <class Pass>
  static void AddOne(KernelTable& table) {
    AddKernel(table,
              MapKernel{F::kName, Pass::kSignature, Backend::kDtype, kParameters<Pass>, Run<Pass>});
  }

  template <class Pass>
  static const char* Run(const MapWork& work, void* context) {
    if constexpr (kParameters<Pass> == 0) {
      return Backend::Map(Pass{}, work, context);
    } else {
      const F f = Construct<F, T>(work.parameters, std::make_index_sequence<kParameters<Pass>>());
      return Backend::Map(Pass{f}, work, context);
    }
  }
};

template <class Backend, template <class, Dtype> class... F>
void AddKernels(KernelTable& table, Activations<F...>) {
  (Catalog<Backend, F<typename Backend::Real, Backend::kAccuracy>>::AddTo(table), ...);
}

// A row pass that has parameters takes them in its constructor.
template <class Backend, class Pass>
void AddRowKernel(KernelTable& table) {
  using T = typename Backend::Real;
  static constexpr int kParameters = kParameterCount<Pass, T>;
  const auto run = [](const RowWork& work, void* context) {
    return Backend::Rows(
        Construct<Pass, T>(work.parameters, std::make_index_sequence<kParameters>()), work,
        context);
  };
  RowKernel kernel{Pass::kName, Pass::kSignature, Backend::kDtype, kParameters, run};
  AddKernel(table, kernel);
  if constexpr (Pass::kTakesOutputForInput) {
    kernel.signature.save = Save::kOutput;
    AddKernel(table, kernel);
  }
}

template <class Backend, class RowFamily>
void AddKernels(KernelTable& table, RowFamily) {
  [&]<class... Passes>(RowPasses<Passes...>) {
    (AddRowKernel<Backend, Passes>(table), ...);
  }(typename RowFamily::template Passes<typename Backend::Real>());
}

}  // namespace jaxacts
