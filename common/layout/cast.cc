// Every cast goes through float32, as in torch. The 16-bit formats are converted with integer
// arithmetic, since Highway's own conversions truncate on some targets.
#include "common/layout/cast.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <type_traits>
#include <vector>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "common/layout/cast.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace weightd::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

// A vector of these holds the bits of float32 values, or one 16-bit value in each lane.
using WordTag = hn::CappedTag<uint32_t, 16>;
using Words = hn::Vec<WordTag>;
using FloatTag = hn::Rebind<float, WordTag>;
using SignedTag = hn::Rebind<int32_t, WordTag>;
using HalfTag = hn::Rebind<uint16_t, WordTag>;

HWY_INLINE Words Bits(uint32_t bits) { return hn::Set(WordTag(), bits); }
HWY_INLINE auto AsFloats(Words words) { return hn::BitCast(FloatTag(), words); }
HWY_INLINE auto Above(Words magnitude, int32_t bound) {
  return hn::RebindMask(WordTag(),
                        hn::Gt(hn::BitCast(SignedTag(), magnitude), hn::Set(SignedTag(), bound)));
}
HWY_INLINE Words LoadHalves(const std::byte* source) {
  return hn::PromoteTo(WordTag(), hn::LoadU(HalfTag(), reinterpret_cast<const uint16_t*>(source)));
}
HWY_INLINE void StoreHalves(Words halves, std::byte* target) {
  hn::StoreU(hn::DemoteTo(HalfTag(), hn::BitCast(SignedTag(), halves)), HalfTag(),
             reinterpret_cast<uint16_t*>(target));
}

// Drops the low `kBits` bits, rounding to nearest even.
template <int kBits>
HWY_INLINE Words RoundOff(Words words) {
  const Words odd = hn::And(hn::ShiftRight<kBits>(words), Bits(1));
  return hn::ShiftRight<kBits>(hn::Add(hn::Add(words, odd), Bits((1U << (kBits - 1)) - 1)));
}

constexpr uint32_t kMagnitude = 0x7FFFFFFF;
constexpr uint32_t kInfinity = 0x7F800000;

struct Float32 {
  static constexpr size_t kBytes = 4;
  static HWY_INLINE Words Load(const std::byte* source) {
    return hn::LoadU(WordTag(), reinterpret_cast<const uint32_t*>(source));
  }
  static HWY_INLINE void Store(Words words, std::byte* target) {
    hn::StoreU(words, WordTag(), reinterpret_cast<uint32_t*>(target));
  }
};

// torch keeps no NaN's payload here, and which NaN it gives depends on the source's dtype.
template <uint32_t kNan = 0>
struct BFloat16 {
  static constexpr size_t kBytes = 2;
  static HWY_INLINE Words Load(const std::byte* source) {
    return hn::ShiftLeft<16>(LoadHalves(source));
  }
  static HWY_INLINE void Store(Words words, std::byte* target) {
    const auto nan = Above(hn::And(words, Bits(kMagnitude)), kInfinity);
    StoreHalves(hn::IfThenElse(nan, Bits(kNan), RoundOff<16>(words)), target);
  }
};

struct Float16 {
  static constexpr size_t kBytes = 2;
  static constexpr uint32_t kRebias = (127 - 15) << 23;
  static constexpr uint32_t kSmallestNormal = (127 - 14) << 23;
  // The last bit of 0.5 in float32 is worth as much as that of a subnormal float16.
  static constexpr uint32_t kOneHalf = 0x3F000000;

  static HWY_INLINE Words Load(const std::byte* source) {
    const Words half = LoadHalves(source);
    const Words magnitude = hn::And(half, Bits(0x7FFF));
    const Words shifted = hn::ShiftLeft<13>(magnitude);
    const auto subnormal =
        hn::Sub(AsFloats(hn::Or(magnitude, Bits(kOneHalf))), AsFloats(Bits(kOneHalf)));
    Words words = hn::IfThenElse(Above(magnitude, 0x03FF), hn::Add(shifted, Bits(kRebias)),
                                 hn::BitCast(WordTag(), subnormal));
    words = hn::IfThenElse(Above(magnitude, 0x7BFF), hn::Or(shifted, Bits(kInfinity)), words);
    words = hn::Or(words, hn::IfThenElseZero(Above(magnitude, 0x7C00), Bits(0x00400000)));
    return hn::Or(words, hn::ShiftLeft<16>(hn::Xor(half, magnitude)));
  }
  static HWY_INLINE void Store(Words words, std::byte* target) {
    const Words magnitude = hn::And(words, Bits(kMagnitude));
    const Words normal = hn::Min(RoundOff<13>(hn::Sub(magnitude, Bits(kRebias))), Bits(0x7C00));
    const auto sum = hn::Add(AsFloats(magnitude), AsFloats(Bits(kOneHalf)));
    const Words subnormal = hn::Sub(hn::BitCast(WordTag(), sum), Bits(kOneHalf));
    const Words nan = hn::Or(hn::And(hn::ShiftRight<13>(magnitude), Bits(0x03FF)), Bits(0x7E00));
    Words half = hn::IfThenElse(Above(magnitude, kSmallestNormal - 1), normal, subnormal);
    half = hn::IfThenElse(Above(magnitude, kInfinity), nan, half);
    StoreHalves(hn::Or(half, hn::ShiftRight<16>(hn::Xor(words, magnitude))), target);
  }
};

template <typename From, typename To>
void CastVectors(const std::byte* source, std::byte* target, size_t count) {
  const size_t lanes = hn::Lanes(WordTag());
  size_t done = 0;
  for (; done + lanes <= count; done += lanes) {
    To::Store(From::Load(source + done * From::kBytes), target + done * To::kBytes);
  }
  std::array<std::byte, 64> tail{};
  std::memcpy(tail.data(), source + done * From::kBytes, (count - done) * From::kBytes);
  To::Store(From::Load(tail.data()), tail.data());
  std::memcpy(target + done * To::kBytes, tail.data(), (count - done) * To::kBytes);
}

template <typename From>
void CastFrom(const std::byte* source, DType to, std::byte* target, size_t count) {
  if (to == DType::kF32) return CastVectors<From, Float32>(source, target, count);
  if (to == DType::kF16) return CastVectors<From, Float16>(source, target, count);
  CastVectors<From, BFloat16<std::is_same_v<From, Float32> ? 0xFFFF : 0x7FC0>>(source, target,
                                                                               count);
}

void CastNarrow(DType from, const std::byte* source, DType to, std::byte* target, size_t count) {
  if (from == DType::kF32) return CastFrom<Float32>(source, to, target, count);
  if (from == DType::kF16) return CastFrom<Float16>(source, to, target, count);
  CastFrom<BFloat16<>>(source, to, target, count);
}

}  // namespace weightd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace weightd {
namespace {

constexpr size_t kBlock = 512;

// Whole blocks, so that the compiler vectorises the loop.
template <typename From, typename To>
void ConvertBlock(const std::array<From, kBlock>& source, std::array<To, kBlock>& target) {
  for (size_t i = 0; i < kBlock; ++i) target[i] = static_cast<To>(source[i]);
}

// From a double to a float to a half would round twice. This keeps 14 bits, a few more than a half
// has, and sets the last if anything was cut. A float holds that exactly.
void RoundToOdd(std::array<double, kBlock>& values) {
  constexpr uint64_t kCut = (uint64_t{1} << 39) - 1;
  for (double& value : values) {
    const auto bits = std::bit_cast<uint64_t>(value);
    value = std::bit_cast<double>((bits | ((bits & kCut) + kCut)) & ~kCut);
  }
}

}  // namespace

bool IsCastable(DType dtype) {
  return dtype == DType::kF16 || dtype == DType::kBF16 || dtype == DType::kF32 ||
         dtype == DType::kF64;
}

// Highway's own dispatch is in libhwy, and Debian 12's spends 4 ms on a timer in each process that
// loads it.
std::span<const CastKernel> CastKernels() {
  static const std::vector<CastKernel> kKernels = [] {
    std::vector<CastKernel> kernels;
#if HWY_ARCH_X86
    if (__builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
        __builtin_cpu_supports("avx512vl")) {
      kernels.push_back(HWY_CHOOSE_AVX3(CastNarrow));
    }
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("bmi2") &&
        __builtin_cpu_supports("fma")) {
      kernels.push_back(HWY_CHOOSE_AVX2(CastNarrow));
    }
    if (__builtin_cpu_supports("sse4.2")) kernels.push_back(HWY_CHOOSE_SSE4(CastNarrow));
    std::erase(kernels, nullptr);  // Those that were not compiled.
#endif
    kernels.push_back(HWY_STATIC_DISPATCH(CastNarrow));
    return kernels;
  }();
  return kKernels;
}

void Cast(DType from, const std::byte* source, DType to, std::byte* target, size_t count,
          CastKernel kernel) {
  if (from != DType::kF64 && to != DType::kF64) {
    return kernel(from, source, to, target, count);
  }
  std::array<double, kBlock> doubles{};
  std::array<float, kBlock> floats{};
  auto* const float_bytes = reinterpret_cast<std::byte*>(floats.data());
  for (size_t done = 0; done < count; done += kBlock) {
    const size_t block = std::min(kBlock, count - done);
    const std::byte* const in = source + done * ElementBytes(from);
    std::byte* const out = target + done * ElementBytes(to);
    if (from == DType::kF64) {
      std::memcpy(doubles.data(), in, block * sizeof(double));
      if (to != DType::kF32) RoundToOdd(doubles);
      ConvertBlock(doubles, floats);
      kernel(DType::kF32, float_bytes, to, out, block);
    } else {
      kernel(from, in, DType::kF32, float_bytes, block);
      ConvertBlock(floats, doubles);
      std::memcpy(out, doubles.data(), block * sizeof(double));
    }
  }
}

}  // namespace weightd
#endif
