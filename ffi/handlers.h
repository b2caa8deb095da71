// The XLA FFI handlers of a module, and their Python bindings.
#pragma once

#include <nanobind/nanobind.h>

#include "ffi/call.h"
#include "ffi/describe.h"

namespace jaxacts {

// A Platform is made for each call, from the Context that XLA gives for its Binding, and has
// Run(job). It may also have a static Initialize(job), and Locate(buffer, is_result) for a Call.
template <class Platform, Job (*kDecode)(Call&, Direction), Direction kDirection>
class Handler {
 public:
  static nb::dict Stages() {
    nb::dict stages;
    stages["instantiate"] = nb::capsule(reinterpret_cast<void*>(Instantiate));
    if constexpr (requires { &Platform::Initialize; }) {
      stages["initialize"] = nb::capsule(reinterpret_cast<void*>(Initialize));
    }
    stages["execute"] = nb::capsule(reinterpret_cast<void*>(Execute));
    return stages;
  }

 private:
  using Operands = ffi::RemainingArgs;
  using Results = ffi::RemainingRets;
  using Attributes = ffi::Dictionary;

  // Runs during compilation, so that a bad call fails early.
  static XLA_FFI_Error* Instantiate(XLA_FFI_CallFrame* frame) {
    static const auto* handler = Bound(
        ffi::Ffi::BindInstantiate(),
        +[](Operands operands, Results results, Attributes attributes) {
          // XLA's CPU runtime passes no buffers at this stage.
          if (results.size() == 0) return ffi::Error::Success();
          return Perform({operands, results, attributes},
                         [](const Job&) -> const char* { return nullptr; });
        });
    return handler->Call(frame);
  }

  // Runs before any of a program's kernels or collectives has started.
  static XLA_FFI_Error* Initialize(XLA_FFI_CallFrame* frame) {
    static const auto* handler = Bound(
        ffi::Ffi::Bind<ffi::ExecutionStage::kInitialize>(),
        +[](Operands operands, Results results, Attributes attributes) {
          return Perform({operands, results, attributes}, Platform::Initialize);
        });
    return handler->Call(frame);
  }

  static XLA_FFI_Error* Execute(XLA_FFI_CallFrame* frame) {
    static const auto* handler = Bound(
        ffi::Ffi::Bind().Ctx<typename Platform::Binding>(),
        +[](typename Platform::Context context, Operands operands, Results results,
            Attributes attributes) {
          Platform platform{context};
          Call::Locate locate;
          if constexpr (requires { &Platform::Locate; })
            locate = std::bind_front(&Platform::Locate, &platform);
          return Perform({operands, results, attributes, locate},
                         [&](const Job& job) { return platform.Run(job); });
        });
    return handler->Call(frame);
  }

  // The kernels only launch on XLA's stream: they neither allocate nor synchronise.
  static ffi::Ffi* Bound(auto binding, auto function) {
    return std::move(binding)
        .RemainingArgs()
        .RemainingRets()
        .Attrs()
        .To(function, {ffi::Traits::kCmdBufferCompatible})
        .release();
  }

  static ffi::Error Perform(Call call, auto action) {
    try {
      // Inside a command buffer, XLA puts an empty node in the place of a call that launches
      // nothing.
      const Job job = kDecode(call, kDirection);
      const char* error = job ? action(job) : nullptr;
      if (error == nullptr) return ffi::Error::Success();
      return ffi::Error::Internal(std::string("jaxacts: the kernel could not run: ") + error);
    } catch (const BadCall& error) {
      return ffi::Error::InvalidArgument(std::string("jaxacts: ") + error.what());
    }
  }
};

template <class Platform>
void BindHandlers(nb::module_& module) {
  nb::dict handlers;
  handlers["elementwise_forward"] = Handler<Platform, DecodeMap, Direction::kForward>::Stages();
  handlers["elementwise_backward"] = Handler<Platform, DecodeMap, Direction::kBackward>::Stages();
  handlers["rows_forward"] = Handler<Platform, DecodeRows, Direction::kForward>::Stages();
  handlers["rows_backward"] = Handler<Platform, DecodeRows, Direction::kBackward>::Stages();
  module.attr("handlers") = handlers;
  module.attr("kernels") = DescribeKernels(Kernels());
  module.attr("ffi_version") = nb::make_tuple(XLA_FFI_API_MAJOR, XLA_FFI_API_MINOR);
}

}  // namespace jaxacts
