// weightd._native: the C++ client, as the Python package needs it.
#include <google/protobuf/util/json_util.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "client/cpp/admin.h"
#include "client/cpp/cached.h"
#include "client/python/native/bindings.h"
#include "client/python/support/calls.h"
#include "client/python/support/dlpack.h"
#include "client/transport/launcher.h"
#include "client/transport/wait.h"
#include "common/base/text.h"
#include "common/base/version.h"

namespace weightd::python {
namespace {

namespace nb = nanobind;

TensorsContainer Open(const nb::bytes& path, std::string device, std::string variant, bool mapped,
                      bool writable, const std::string& layout_json, const std::string& dtype) {
  OpenOptions options{.device = std::move(device),
                      .variant = std::move(variant),
                      .placement = mapped ? Placement::kMapped : Placement::kSealed,
                      .writable = writable};
  if (!layout_json.empty()) {
    const auto parsed = google::protobuf::util::JsonStringToMessage(layout_json, &options.layout);
    if (!parsed.ok()) Raise(ArgumentError("the layout is not valid: {}", Quote(parsed.ToString())));
  }
  options.layout.set_dtype(dtype);
  return Call([&, name = FromBytes(path)] { return TensorsContainer::open(name, options); });
}

Status StoreBuilt(nb::handle run, StoreTensors store) {
  try {
    const nb::object capsules = Invoke(run);
    std::vector<NamedView> views;
    for (const nb::handle item : capsules) {
      views.emplace_back(nb::cast<std::string>(item[0]),
                         FromCapsule(item[1], nb::cast<std::optional<std::string_view>>(item[2])));
    }
    Call([&] { return store(views); });
    return OkStatus();
  } catch (nb::python_error& error) {
    error.restore();  // Raise() passes it on.
    return InterruptedError("the build failed");
  }
}

nb::dict Cached(const std::string& key, const std::vector<nb::bytes>& sources,
                const nb::callable& run, const std::string& device, nb::handle converter) {
  std::vector<std::string> paths(sources.size());
  std::ranges::transform(sources, paths.begin(), FromBytes);
  const auto build = [&](StoreTensors store) {
    Status status;
    RunWithGil([&] { status = StoreBuilt(run, store); });
    return status;
  };
  return Converter(converter)(Call([&] { return cached(key, paths, build, device); }));
}

nb::dict Stats() {
  nb::dict numbers;
  for (const auto& [name, value] : FlattenStats(Call([] { return GetStats(); }))) {
    numbers[name.c_str()] = value;
  }
  return numbers;
}

}  // namespace
}  // namespace weightd::python

NB_MODULE(_native, module) {
  using namespace weightd::python;
  // Tensors that are still alive at exit are no leak.
  nanobind::set_leak_warnings(false);
  weightd::SetInterruptCheck(SignalRaised);
  BindTensor(module);
  BindContainer(module);
  BindReader(module);
  BindFormats(module);
  module.attr("version") = std::string(weightd::Version());
  module.def("open", Open);
  module.def("cached", Cached);
  module.def("stats", Stats);
  module.def("set_daemon_folder",
             [](const nanobind::bytes& folder) { weightd::SetDaemonFolder(FromBytes(folder)); });
}
