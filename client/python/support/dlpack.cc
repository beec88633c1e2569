#include "client/python/support/dlpack.h"

#include <dlpack/dlpack.h>

#include <algorithm>
#include <tuple>

#include "client/python/support/calls.h"

namespace weightd::python {
namespace {

namespace nb = nanobind;

// A consumer renames the capsule when it takes the tensor over.
constexpr const char* kCapsuleName = "dltensor";

struct Exported {
  DLManagedTensor managed;
  Dims shape;
  Dims strides;
  std::shared_ptr<const void> owner;
};

DLDataType ToDLType(DType dtype, Packed packed) {
  const DTypeInfo& info = InfoOf(dtype);
  if (info.bits >= 8) return {info.dlpack_code, info.bits, 1};
  if (dtype == DType::kF4 && packed == Packed::kF4AsPairs) return {info.dlpack_code, info.bits, 2};
  return {kDLUInt, 8, 1};
}

void DeleteUnlessConsumed(PyObject* capsule) {
  if (PyCapsule_IsValid(capsule, kCapsuleName) == 0) return;
  auto* const managed = static_cast<DLManagedTensor*>(PyCapsule_GetPointer(capsule, kCapsuleName));
  managed->deleter(managed);
}

}  // namespace

Dims ArrayShape(DType dtype, const Dims& shape) {
  const int64_t bits = InfoOf(dtype).bits;
  if (bits >= 8) return shape;
  if (shape.empty() || shape.back() * bits % 8 != 0) {
    return {static_cast<int64_t>(DenseBytes(dtype, shape).value_or(0))};
  }
  Dims bytes = shape;
  bytes.back() = shape.back() * bits / 8;
  return bytes;
}

nb::object ToCapsule(const TensorView& view, std::shared_ptr<const void> owner, Packed packed) {
  auto exported = std::make_unique<Exported>();
  exported->shape = ArrayShape(view.dtype, view.shape);
  exported->strides = DenseStrides(exported->shape);
  exported->owner = std::move(owner);
  exported->managed = {
      .dl_tensor = {.data = view.data,
                    .device = {view.gpu ? kDLCUDA : kDLCPU, view.gpu.value_or(0)},
                    .ndim = static_cast<int>(exported->shape.size()),
                    .dtype = ToDLType(view.dtype, packed),
                    .shape = exported->shape.data(),
                    .strides = exported->strides.data()},
      .manager_ctx = exported.get(),
      .deleter = [](DLManagedTensor* self) { delete static_cast<Exported*>(self->manager_ctx); }};
  PyObject* const capsule = PyCapsule_New(&exported->managed, kCapsuleName, DeleteUnlessConsumed);
  if (capsule == nullptr) throw nb::python_error();
  std::ignore = exported.release();
  return nb::steal(capsule);
}

TensorView FromCapsule(nb::handle capsule, std::optional<std::string_view> dtype) {
  const auto* const managed =
      static_cast<const DLManagedTensor*>(PyCapsule_GetPointer(capsule.ptr(), kCapsuleName));
  if (managed == nullptr) throw nb::python_error();
  const DLTensor& tensor = managed->dl_tensor;
  const auto match = std::ranges::find_if(kDTypes, [&](const DTypeInfo& info) {
    if (dtype) return info.array_name == *dtype && info.bits == tensor.dtype.bits;
    const DLDataType type = ToDLType(info.dtype, Packed::kF4AsPairs);
    return info.dlpack_code == tensor.dtype.code && type.bits == tensor.dtype.bits &&
           type.lanes == tensor.dtype.lanes;
  });
  if (match == kDTypes.end()) Raise(ArgumentError("no checkpoint has the tensor's dtype"));

  TensorView view{.data = static_cast<std::byte*>(tensor.data) + tensor.byte_offset,
                  .dtype = match->dtype,
                  .shape = Dims(tensor.shape, tensor.shape + tensor.ndim)};
  if (tensor.strides != nullptr) view.strides.assign(tensor.strides, tensor.strides + tensor.ndim);
  if (HasDenseStrides(view.shape, view.strides)) view.strides.clear();
  if (tensor.dtype.lanes != 1) {
    if (view.shape.empty() || !view.strides.empty()) {
      Raise(ArgumentError("a tensor of F4 pairs must be contiguous and have a dimension"));
    }
    view.shape.back() *= tensor.dtype.lanes;
  }
  if (tensor.device.device_type == kDLCUDA) {
    view.gpu = tensor.device.device_id;
  } else if (tensor.device.device_type != kDLCPU && tensor.device.device_type != kDLCUDAHost) {
    Raise(ArgumentError("the tensor is neither on the host nor on a CUDA device"));
  }
  return view;
}

}  // namespace weightd::python
