// Owners for the driver's objects. They may be dropped on any thread, and in a forked child they
// make no driver call. Other folders never include this header, tests aside.
#pragma once

#include <cstddef>
#include <memory>
#include <optional>

#include "common/cuda/device.h"

namespace weightd::cuda {

// Calls `free(driver)` in the device's context when the last copy goes, and then drops what `free`
// has captured.
template <typename T, typename Free>
std::shared_ptr<T> Own(const std::shared_ptr<Device>& device, T* object, Free free) {
  return {object, [device, free = std::optional(std::move(free))](T*) mutable {
            const auto calls = [&](const Driver& cu) {
              (*free)(cu);
              return OkStatus();
            };
            device->Run(calls).IgnoreError();
            free.reset();  // A weak pointer keeps this deleter itself alive.
          }};
}

// For memory that users' kernels read: dropping the result waits for all work that this process has
// queued on the device, and only then drops `memory`.
std::shared_ptr<std::byte> OutliveQueuedWork(const std::shared_ptr<Device>& device,
                                             std::shared_ptr<std::byte> memory);

}  // namespace weightd::cuda
