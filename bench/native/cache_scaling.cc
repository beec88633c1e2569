// Times the real cache, over segments that take no memory, and prints the seconds as JSON.
#include <algorithm>
#include <cstring>
#include <random>

#include "server/cache/cache.h"

namespace weightd {
namespace {

constexpr uint64_t kSegmentBytes = 256;

// Stands for a segment, its builder and its memory. Its bytes are its number, over and over.
class Numbered final : public SegmentSource, public SegmentMemory, public SegmentBuilder {
 public:
  explicit Numbered(uint64_t number = 0)
      : SegmentSource({SegmentId::Describe(std::to_string(number)), kSegmentBytes}),
        number_(number) {}

  int descriptor() const override { return -1; }
  Status Read(uint64_t /*offset*/, MutableBytes out) const override {
    for (size_t at = 0; at < out.size(); at += sizeof number_) {
      std::memcpy(&out[at], &number_, sizeof number_);
    }
    return OkStatus();
  }
  Status Read(uint64_t offset, MutableBytes out, Preparation&) const override {
    return Read(offset, out);
  }
  Status Sample(uint64_t offset, MutableBytes out) const override { return Read(offset, out); }
  Status Fill(uint64_t, uint64_t, Produce produce) override {
    Preparation none;
    return produce(std::as_writable_bytes(std::span(&number_, 1)), none);
  }
  StatusOr<std::unique_ptr<SegmentMemory>> Seal() override {
    return std::make_unique<Numbered>(number_);
  }

 private:
  uint64_t number_;
};

class NoMemory final : public MemoryBackend {
 public:
  uint64_t Footprint(uint64_t nbytes) const override { return nbytes; }
  StatusOr<std::unique_ptr<SegmentBuilder>> Allocate(uint64_t /*footprint*/) override {
    return std::make_unique<Numbered>();
  }
  StatusOr<std::unique_ptr<SegmentMemory>> Adopt(UniqueFd, uint64_t) override {
    return ArgumentError("it has no descriptors");
  }
};

// Prints the median cost of a hit, and of a miss that evicts, in a full cache.
void Measure(uint64_t segments) {
  constexpr int kOperations = 5000;
  std::optional<Cache> cache;
  ReadPool pool({1}, 1);
  cache.emplace(Cache::Options{.budget = segments * kSegmentBytes}, std::make_unique<NoMemory>(),
                pool);
  const auto holder = std::make_shared<const Holder>();
  const auto use = [&](uint64_t first, uint64_t count) {
    std::vector<Cache::SourcePtr> sources;
    sources.reserve(count);
    for (uint64_t i = 0; i < count; ++i) sources.push_back(std::make_shared<Numbered>(first + i));
    const Clock::time_point start = Clock::now();
    if (!cache->Acquire(sources, holder, [](Progress) { return true; }).ok()) std::abort();
    return std::chrono::duration<double>(Clock::now() - start).count();
  };
  for (uint64_t first = 0; first < segments; first += 100) use(first, 100);
  std::mt19937_64 random(segments);
  std::vector<double> hits(kOperations);
  std::vector<double> hot_hits(kOperations);
  std::vector<double> misses(kOperations);
  for (double& seconds : hits) seconds = use(random() % segments, 1);
  // As many segments as the small cache has, and so as much of the processor's cache.
  for (double& seconds : hot_hits) seconds = use(random() % 100 * (segments / 100), 1);
  for (double& seconds : misses) seconds = use(segments++, 1);
  for (auto* times : {&hits, &hot_hits, &misses}) std::ranges::sort(*times);
  fmt::print("{{\"hit\": {}, \"hot_hit\": {}, \"miss\": {}}}\n", hits[kOperations / 2],
             hot_hits[kOperations / 2], misses[kOperations / 2]);
}

}  // namespace
}  // namespace weightd

int main() {
  for (const uint64_t segments : {100, 100'000}) weightd::Measure(segments);
}
