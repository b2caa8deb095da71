// The XLA FFI handlers of a module, and their Python bindings.
#pragma once

#include <nanobind/nanobind.h>

#include "ffi/call.h"
#include "ffi/describe.h"

namespace jaxacts {

// Platform has Binding, the FFI context that its kernels need, and Pointer(decoded context).
template <class Platform, auto kDecode, Direction kDirection>
class Handler {
 public:
  static nb::dict Stages() {
    nb::dict stages;
    stages["instantiate"] = nb::capsule(reinterpret_cast<void*>(Instantiate));
    stages["execute"] = nb::capsule(reinterpret_cast<void*>(Execute));
    return stages;
  }

 private:
  // The kernels only launch on XLA's stream: they neither allocate nor synchronise.
  static constexpr auto kTrait = ffi::Traits::kCmdBufferCompatible;

  // Runs during compilation, so that a bad call fails early.
  static XLA_FFI_Error* Instantiate(XLA_FFI_CallFrame* frame) {
    const auto check = [](ffi::RemainingArgs operands, ffi::RemainingRets results,
                          ffi::Dictionary attributes) {
      // XLA's CPU runtime passes no buffers at this stage.
      if (results.size() == 0) return ffi::Error::Success();
      return Checked(Call(operands, results, attributes),
                     [](const auto&) { return ffi::Error::Success(); });
    };
    static const auto* handler = ffi::Ffi::BindInstantiate()
                                     .RemainingArgs()
                                     .RemainingRets()
                                     .Attrs()
                                     .To(check, {kTrait})
                                     .release();
    return handler->Call(frame);
  }

  static XLA_FFI_Error* Execute(XLA_FFI_CallFrame* frame) {
    const auto run = [](auto context, ffi::RemainingArgs operands, ffi::RemainingRets results,
                        ffi::Dictionary attributes) {
      return Checked(Call(operands, results, attributes), [&](const auto& job) {
        // Inside a command buffer, XLA puts an empty node in the place of a call that launches
        // nothing.
        const char* error = job.run ? job.run(job.work, Platform::Pointer(context)) : nullptr;
        if (error == nullptr) return ffi::Error::Success();
        return ffi::Error::Internal(std::string("jaxacts: the kernel could not be launched: ") +
                                    error);
      });
    };
    static const auto* handler = ffi::Ffi::Bind()
                                     .Ctx<typename Platform::Binding>()
                                     .RemainingArgs()
                                     .RemainingRets()
                                     .Attrs()
                                     .To(run, {kTrait})
                                     .release();
    return handler->Call(frame);
  }

  template <class Action>
  static ffi::Error Checked(Call call, Action action) {
    try {
      return action(kDecode(call, kDirection));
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
