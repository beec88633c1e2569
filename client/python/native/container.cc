#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "client/python/native/bindings.h"
#include "client/python/support/calls.h"
#include "client/python/support/dlpack.h"

namespace weightd::python {
namespace {

namespace nb = nanobind;
using nb::literals::operator""_a;
using Container = TensorsContainer;
using OptionalText = std::optional<std::string>;

// These are the fields of weightd.Quantization and weightd.Entry.
nb::object Fields(const Quantization* quantization) {
  if (quantization == nullptr) return nb::none();
  return nb::make_tuple(quantization->scheme, quantization->block_size, quantization->block_bytes,
                        ToTuple(quantization->shape));
}

nb::object Entry(const Container& self, std::string_view name) {
  const std::optional<TensorInfo> info = self.entry(name);
  if (!info) return nb::none();
  return nb::make_tuple(info->name, InfoOf(info->dtype).name, ToTuple(info->shape), info->nbytes,
                        Fields(info->quantization.get()));
}

nb::object LoadInto(Container& self, std::string_view name, nb::handle capsule,
                    std::optional<std::string_view> dtype, OptionalText device,
                    std::optional<uintptr_t> stream) {
  TensorView target = FromCapsule(capsule, dtype);
  // A packed tensor is also taken in the form in which it is given out, as bytes.
  if (const std::optional<TensorInfo> info = self.entry(name);
      info && InfoOf(info->dtype).bits < 8 && target.dtype == DType::kU8 &&
      target.strides.empty() && target.shape == ArrayShape(info->dtype, info->shape)) {
    target.dtype = info->dtype;
    target.shape = info->shape;
  }
  return Fields(
      Call([&] { return self.load_into(name, target, {std::move(device), stream}); }).get());
}

nb::list Unserved(const Container& self) {
  nb::list entries;
  for (const UnservedEntry& entry : self.unserved()) {
    entries.append(nb::make_tuple(entry.name, entry.reason));
  }
  return entries;
}

nb::bytes ReadFile(const CheckpointFile& file) {
  auto bytes = nb::steal<nb::bytes>(
      PyBytes_FromStringAndSize(nullptr, static_cast<Py_ssize_t>(file.length)));
  if (!bytes.is_valid()) throw nb::python_error();
  const std::span room(PyBytes_AsString(bytes.ptr()), file.length);
  Call([&] { return file.ReadInto(std::as_writable_bytes(room)); });
  return bytes;
}

// Binds a method that may wait, and that returns what Python takes as it is.
template <typename Self, typename Result, typename... Args>
auto Waiting(Result (Self::*method)(Args...)) {
  return
      [method](Self& self, Args... args) { return Call([&] { return (self.*method)(args...); }); };
}

}  // namespace

void BindContainer(nb::module_& module) {
  nb::class_<CheckpointFile>(module, "File")
      .def_prop_ro("filename",
                   [](const CheckpointFile& self) {
                     return nb::bytes(self.filename.data(), self.filename.size());
                   })
      .def_ro("offset", &CheckpointFile::offset)
      .def_ro("length", &CheckpointFile::length)
      .def("read", ReadFile);

  nb::class_<Container>(module, "Container")
      .def("names", &Container::name_views)
      .def("size", &Container::size)
      .def("contains", &Container::contains)
      .def("entry", Entry)
      .def("entry_bytes", [](const Container& self,
                             std::string_view name) { return Check(self.entry_bytes(name)); })
      .def("total_bytes", &Container::total_bytes)
      .def("format", &Container::format)
      .def("unserved", Unserved)
      .def("metadata", [](const Container& self) { return Call([&] { return self.metadata(); }); })
      .def("files", [](const Container& self) { return Call([&] { return self.files(); }); })
      .def("get",
           [](Container& self, std::string_view name, nb::handle converter) {
             return Converter(converter)(Call([&] { return self.get(name); }));
           })
      .def("load_all",
           [](Container& self, nb::handle converter) {
             return Converter(converter)(Call([&] { return self.load_all(); }));
           })
      .def("load_into", LoadInto, "name"_a, "capsule"_a, "dtype"_a.none(), "device"_a.none(),
           "stream"_a.none())
      .def(
          "prefetch",
          [](Container& self, const std::vector<std::string>& names, OptionalText device) {
            Call([&] { return self.prefetch(names, {std::move(device)}); });
          },
          "names"_a, "device"_a.none())
      .def("release", Waiting(&Container::release))
      .def("evict", Waiting(&Container::evict))
      .def("evict_all", Waiting(&Container::evict_all))
      .def(
          "subset",
          [](Container& self, OptionalText prefix, OptionalText regex, bool strip, bool clone) {
            return Check(self.subset({std::move(prefix), std::move(regex), strip, clone}));
          },
          "prefix"_a.none(), "regex"_a.none(), "strip"_a, "return_clone"_a)
      .def("close", [](Container& self) { RunWithoutGil([&] { self.close(); }); });
}

}  // namespace weightd::python
