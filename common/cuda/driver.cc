#include "common/cuda/driver.h"

#include <dlfcn.h>
#include <unistd.h>

#include <atomic>

namespace weightd::cuda {
namespace {

constexpr std::string_view kForkAdvice =
    "CUDA cannot be used in a process that was forked after CUDA had been initialised; start "
    "workers with the 'spawn' method, or fork before the first use of a GPU";

std::string_view AdviceFor(CUresult result) {
  switch (result) {
    case CUDA_ERROR_NOT_INITIALIZED:
      return kForkAdvice;
    case CUDA_ERROR_NO_DEVICE:
      return "check nvidia-smi and CUDA_VISIBLE_DEVICES, or use device=\"cpu\"";
    case CUDA_ERROR_STUB_LIBRARY:
      return "take the CUDA Toolkit's stubs folder off the library path";
    case CUDA_ERROR_DEVICE_UNAVAILABLE:
      return "the daemon and each worker need a context on the GPU; set its compute mode to "
             "DEFAULT with nvidia-smi, or run MPS";
    case CUDA_ERROR_OUT_OF_MEMORY:
      return "nvidia-smi shows which processes hold the memory";
    case CUDA_ERROR_ILLEGAL_ADDRESS:
      return "a kernel of this process has faulted, and it must restart; if that was a write to a "
             "shared tensor, load it with writable=True";
    default:
      return {};
  }
}

template <typename Function>
Status Find(void* library, const char* name, Function& function) {
  function = reinterpret_cast<Function>(::dlsym(library, name));
  if (function != nullptr) return OkStatus();
  return DeviceError("the NVIDIA driver has no {}; install one for CUDA 12 or later", name);
}

StatusOr<Driver> Load() {
  void* const library = ::dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) {
    return DeviceError(
        "no NVIDIA driver was found ({}); install one, give the container a GPU, or use "
        "device=\"cpu\"",
        ::dlerror());
  }
  Driver driver;
  Status found;
#define WEIGHTD_TEXT(name) #name
#define WEIGHTD_FIND(name) found.Update(Find(library, WEIGHTD_TEXT(name), driver.name));
  WEIGHTD_CUDA_FUNCTIONS(WEIGHTD_FIND)
  WEIGHTD_RETURN_IF_ERROR(found);
  WEIGHTD_RETURN_IF_ERROR(driver.Check(driver.cuInit(0), "starting the NVIDIA driver"));
  return driver;
}

}  // namespace

StatusOr<const Driver*> Driver::Get() {
  static std::atomic<pid_t> loading_process = 0;
  static std::atomic<bool> failed = false;
  // Before the static below, whose lock a fork in the middle of loading would leave held.
  const pid_t self = ::getpid();
  pid_t first = 0;
  if (!loading_process.compare_exchange_strong(first, self) && first != self && !failed) {
    return DeviceError("{}", kForkAdvice);
  }
  // Never destroyed: tensors may be dropped after the static destructors have run.
  static const auto& driver = *new StatusOr<Driver>(Load());
  if (driver.ok()) return &*driver;
  failed = true;
  return driver.status();
}

Status Driver::Check(CUresult result, std::string_view doing) const {
  if (result == CUDA_SUCCESS) return OkStatus();
  const char* name = nullptr;
  const char* words = nullptr;
  const bool known = cuGetErrorName(result, &name) == CUDA_SUCCESS &&
                     cuGetErrorString(result, &words) == CUDA_SUCCESS;
  const std::string cause = known ? fmt::format("{} ({})", words, name)
                                  : fmt::format("CUDA error {}", static_cast<int>(result));
  const ErrorKind kind = result == CUDA_ERROR_OUT_OF_MEMORY ? OutOfMemoryError : DeviceError;
  const std::string_view advice = AdviceFor(result);
  return kind("{}: {}{}{}", doing, cause, advice.empty() ? "" : "; ", advice);
}

}  // namespace weightd::cuda
