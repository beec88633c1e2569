#include "server/loader/content.h"

#include <xxhash.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "common/os/scratch.h"

namespace weightd {
namespace {

constexpr uint64_t kSampleBytes = 256;

StatusOr<uint64_t> HashSamples(uint64_t nbytes, uint64_t samples, ContentReader read) {
  std::array<std::byte, kSampleBytes> buffer{};
  uint64_t hash = nbytes;
  for (uint64_t sample = 0; sample < samples; ++sample) {
    const uint64_t offset = AlignDown(nbytes / (2 * samples) * (2 * sample + 1), kSampleBytes);
    const MutableBytes bytes = std::span(buffer).first(std::min(kSampleBytes, nbytes - offset));
    WEIGHTD_RETURN_IF_ERROR(read(offset, bytes));
    hash = XXH3_64bits_withSeed(bytes.data(), bytes.size(), hash);
  }
  return hash;
}

}  // namespace

StatusOr<uint64_t> Fingerprint(uint64_t nbytes, ContentReader read) {
  return HashSamples(nbytes, 2, read);
}

StatusOr<bool> SamplesMatch(uint64_t nbytes, ContentReader first, ContentReader second) {
  constexpr uint64_t kSamples = 16;
  WEIGHTD_ASSIGN_OR_RETURN(const uint64_t first_hash, HashSamples(nbytes, kSamples, first));
  WEIGHTD_ASSIGN_OR_RETURN(const uint64_t second_hash, HashSamples(nbytes, kSamples, second));
  return first_hash == second_hash;
}

StatusOr<bool> ContentMatches(uint64_t nbytes, ContentReader first, ContentReader second) {
  constexpr uint64_t kStep = Scratch::kBytes / 2;
  WEIGHTD_ASSIGN_OR_RETURN(const Scratch scratch, Scratch::Borrow());
  for (uint64_t offset = 0; offset < nbytes; offset += kStep) {
    const uint64_t length = std::min(kStep, nbytes - offset);
    const MutableBytes left = scratch.bytes().first(length);
    const MutableBytes right = scratch.bytes().subspan(kStep, length);
    WEIGHTD_RETURN_IF_ERROR(first(offset, left));
    WEIGHTD_RETURN_IF_ERROR(second(offset, right));
    if (std::memcmp(left.data(), right.data(), length) != 0) return false;
  }
  return true;
}

}  // namespace weightd
