#pragma once

#include <nanobind/nanobind.h>

#include "client/cpp/tensors_container.h"

namespace weightd::python {

void BindTensor(nanobind::module_& module);
void BindContainer(nanobind::module_& module);
void BindReader(nanobind::module_& module);
void BindFormats(nanobind::module_& module);

// A framework's way to take a tensor, as weightd._frameworks.Converter describes it.
class Converter {
 public:
  explicit Converter(nanobind::handle converter);

  nanobind::object operator()(Tensor tensor) const;
  // Aliases become one object.
  nanobind::dict operator()(const TensorsContainer::NamedTensors& tensors) const;

 private:
  nanobind::object convert_;
  bool takes_capsule_;
};

inline nanobind::tuple ToTuple(const Dims& dims) {
  nanobind::list list;
  for (const int64_t extent : dims) list.append(extent);
  return nanobind::tuple(list);
}

// Paths cross as bytes, since they need not be UTF-8.
inline std::string FromBytes(const nanobind::bytes& bytes) { return {bytes.c_str(), bytes.size()}; }

}  // namespace weightd::python
