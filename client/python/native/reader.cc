// The reader behind safe_open. It holds only the latest tensor, so that a loop over a file of any
// size fits the budget.
#include <nanobind/stl/string_view.h>

#include <optional>
#include <string>
#include <utility>

#include "client/python/native/bindings.h"
#include "client/python/support/calls.h"
#include "common/base/bytes.h"

namespace weightd::python {
namespace {

namespace nb = nanobind;

// Holding on to a neighbour saves mapping their segment again. Beside a tensor this large that
// costs little, and the budget may not have room for both.
constexpr uint64_t kLargeBytes = 4 * kMiB;

class Reader {
 public:
  Reader(TensorsContainer& container, nb::handle converter)
      : container_(container), converter_(converter) {}

  nb::object Get(std::string_view name) {
    const bool is_large = Check(container_.entry_bytes(name)) >= kLargeBytes;
    std::optional<Held> previous = std::exchange(held_, Held{std::string(name), is_large});
    if (previous && previous->name == name) previous.reset();
    Tensor tensor = Call([&] {
      const bool release_first = previous && (previous->is_large || is_large);
      if (release_first) container_.release(previous->name).IgnoreError();
      StatusOr<Tensor> got = container_.get(name);
      if (previous && !release_first) container_.release(previous->name).IgnoreError();
      return got;
    });
    // Another thread has moved on, and may have released this name before it was held.
    if (held_ && held_->name != name) Call([&] { return container_.release(name); });
    return converter_(std::move(tensor));
  }

 private:
  struct Held {
    std::string name;
    bool is_large = false;
  };

  TensorsContainer& container_;
  const Converter converter_;
  std::optional<Held> held_;  // Under the GIL.
};

}  // namespace

void BindReader(nb::module_& module) {
  nb::class_<Reader>(module, "Reader")
      .def(nb::init<TensorsContainer&, nb::handle>(), nb::keep_alive<1, 2>())
      .def("get", &Reader::Get);
}

}  // namespace weightd::python
