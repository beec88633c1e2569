#include "common/layout/cast.h"

#include <gtest/gtest.h>

#include <bit>
#include <cmath>
#include <cstdint>
#include <numeric>
#include <vector>

namespace weightd {
namespace {

// tests/layout compares with torch, but only on the best instruction set of the machine.
class CastOnEveryTarget : public testing::TestWithParam<CastKernel> {
 protected:
  template <typename To, typename From>
  static std::vector<To> CastAll(DType from, const std::vector<From>& values, DType to) {
    std::vector<To> result(values.size());
    Cast(from, reinterpret_cast<const std::byte*>(values.data()), to,
         reinterpret_cast<std::byte*>(result.data()), values.size(), GetParam());
    return result;
  }
};
INSTANTIATE_TEST_SUITE_P(, CastOnEveryTarget,
                         testing::ValuesIn(CastKernels().begin(), CastKernels().end()));

TEST_P(CastOnEveryTarget, WidensFloat16Exactly) {
  const std::vector<uint16_t> halves = {0x0001, 0x03FF, 0x0400, 0x3C00, 0xC100, 0x7BFF, 0xFC00};
  const std::vector<double> values = {0x1p-24, 0x3FFp-24, 0x1p-14, 1, -2.5, 65504, -INFINITY};
  EXPECT_EQ(CastAll<double>(DType::kF16, halves, DType::kF64), values);
  EXPECT_EQ(CastAll<uint16_t>(DType::kF64, values, DType::kF16), halves);
}

TEST_P(CastOnEveryTarget, RoundsToNearestAndTiesToEven) {
  for (const auto& [dtype, largest] : {std::pair(DType::kF16, 0x7BFF), {DType::kBF16, 0x7F7F}}) {
    std::vector<uint16_t> halves(largest + 1);
    std::iota(halves.begin(), halves.end(), 0);
    const std::vector<float> exact = CastAll<float>(dtype, halves, DType::kF32);
    std::vector<float> values;
    std::vector<uint16_t> expected;
    for (int i = 0; i < largest; ++i) {
      const float tie = exact[i] + (exact[i + 1] - exact[i]) / 2;
      values.insert(values.end(),
                    {-exact[i], std::nextafter(tie, 0.0F), tie, std::nextafter(tie, INFINITY)});
      for (const int half : {0x8000 + i, i, i + i % 2, i + 1}) expected.push_back(half);
    }
    EXPECT_TRUE(CastAll<uint16_t>(DType::kF32, values, dtype) == expected);
  }
}

TEST_P(CastOnEveryTarget, KeepsNaNAndOverflowsToInfinity) {
  const std::vector<uint32_t> words = {0x7F800001, 0x7F7FFFFF, std::bit_cast<uint32_t>(-65520.0F)};
  EXPECT_EQ(CastAll<uint16_t>(DType::kF32, words, DType::kF16),
            (std::vector<uint16_t>{0x7E00, 0x7C00, 0xFC00}));
  const std::vector<uint16_t> brain = CastAll<uint16_t>(DType::kF32, words, DType::kBF16);
  EXPECT_GT(brain[0] & 0x7FFF, 0x7F80);
  EXPECT_EQ(brain[1], 0x7F80);
}

}  // namespace
}  // namespace weightd
