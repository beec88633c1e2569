// Element types: the 22 of safetensors, and what each is called elsewhere.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>

namespace weightd {

enum class DType : uint8_t {
  kBool,
  kF4,
  kF6E2M3,
  kF6E3M2,
  kU8,
  kI8,
  kF8E5M2,
  kF8E4M3,
  kF8E8M0,
  kF8E4M3Fnuz,
  kF8E5M2Fnuz,
  kI16,
  kU16,
  kF16,
  kBF16,
  kI32,
  kU32,
  kF32,
  kC64,
  kF64,
  kI64,
  kU64,
};

struct DTypeInfo {
  DType dtype;
  std::string_view name;        // As in a safetensors header: "BF16".
  std::string_view array_name;  // As in torch, NumPy and ml_dtypes: "bfloat16".
  uint8_t bits;
  uint8_t dlpack_code;  // A DLDataTypeCode of DLPack 1.1.
};

// In the order of the enumerators.
inline constexpr std::array<DTypeInfo, 22> kDTypes = {{
    {DType::kBool, "BOOL", "bool", 8, 6},
    {DType::kF4, "F4", "float4_e2m1fn", 4, 17},
    {DType::kF6E2M3, "F6_E2M3", "float6_e2m3fn", 6, 15},
    {DType::kF6E3M2, "F6_E3M2", "float6_e3m2fn", 6, 16},
    {DType::kU8, "U8", "uint8", 8, 1},
    {DType::kI8, "I8", "int8", 8, 0},
    {DType::kF8E5M2, "F8_E5M2", "float8_e5m2", 8, 12},
    {DType::kF8E4M3, "F8_E4M3", "float8_e4m3fn", 8, 10},
    {DType::kF8E8M0, "F8_E8M0", "float8_e8m0fnu", 8, 14},
    {DType::kF8E4M3Fnuz, "F8_E4M3FNUZ", "float8_e4m3fnuz", 8, 11},
    {DType::kF8E5M2Fnuz, "F8_E5M2FNUZ", "float8_e5m2fnuz", 8, 13},
    {DType::kI16, "I16", "int16", 16, 0},
    {DType::kU16, "U16", "uint16", 16, 1},
    {DType::kF16, "F16", "float16", 16, 2},
    {DType::kBF16, "BF16", "bfloat16", 16, 4},
    {DType::kI32, "I32", "int32", 32, 0},
    {DType::kU32, "U32", "uint32", 32, 1},
    {DType::kF32, "F32", "float32", 32, 2},
    {DType::kC64, "C64", "complex64", 64, 5},
    {DType::kF64, "F64", "float64", 64, 2},
    {DType::kI64, "I64", "int64", 64, 0},
    {DType::kU64, "U64", "uint64", 64, 1},
}};

constexpr const DTypeInfo& InfoOf(DType dtype) { return kDTypes[static_cast<size_t>(dtype)]; }

// Takes either name.
std::optional<DType> DTypeNamed(std::string_view name);

// The bytes of one element, or 1 for the types that pack several elements into a byte.
inline uint64_t ElementBytes(DType dtype) { return (InfoOf(dtype).bits + 7U) / 8; }

}  // namespace weightd
