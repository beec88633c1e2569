#include "bench/simulator/replay/trace.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "common/base/bytes.h"

namespace weightd::simulator {

TraceBuilder::TraceBuilder(uint64_t seed, uint64_t budget_bytes)
    : random_(seed), trace_{.budget_bytes = budget_bytes} {}

double TraceBuilder::Random() { return std::ldexp(random_() >> 11, -53); }

size_t TraceBuilder::Zipf(size_t count, double exponent) {
  while (true) {
    const size_t index = RandomBelow(count);
    if (Random() < std::pow(index + 1, -exponent)) return index;
  }
}

TraceBuilder::Model TraceBuilder::AddModel(double size, double reload_cost) {
  const auto bytes = static_cast<uint64_t>(size * trace_.budget_bytes);
  const uint64_t segment_bytes = std::clamp(bytes / 64, 16 * kMiB, kGiB);
  const auto begin = static_cast<uint32_t>(trace_.segments.size());
  for (uint64_t left = bytes; left > 0; left -= trace_.segments.back().bytes) {
    // Segments hold whole tensors, so they are not quite even.
    const auto uneven = static_cast<uint64_t>(segment_bytes * (0.8 + 0.4 * Random()));
    trace_.segments.push_back({std::min(left, uneven), reload_cost});
  }
  return {begin, static_cast<uint32_t>(trace_.segments.size()), bytes};
}

std::vector<TraceBuilder::Model> TraceBuilder::AddModels(size_t count, double total_size) {
  std::vector<double> weights(count);
  for (double& weight : weights) weight = std::pow(4, Random());
  const double sum = std::accumulate(weights.begin(), weights.end(), 0.0);
  std::vector<Model> models;
  models.reserve(count);
  for (const double weight : weights) models.push_back(AddModel(total_size * weight / sum));
  return models;
}

void TraceBuilder::Use(const Model& model, size_t workers) {
  if (model.bytes > trace_.budget_bytes) return Stream(model);
  while (in_use_.size() >= workers || bytes_in_use_ + model.bytes > trace_.budget_bytes) {
    EndOldestUse();
  }
  trace_.steps.push_back({true, model.begin, model.end});
  in_use_.push_back(model);
  bytes_in_use_ += model.bytes;
}

void TraceBuilder::Stream(const Model& model, size_t tensors_per_segment) {
  for (uint32_t id = model.begin; id < model.end; ++id) {
    for (size_t i = 0; i < tensors_per_segment; ++i) Use({id, id + 1, trace_.segments[id].bytes});
  }
}

Trace TraceBuilder::Finish() {
  while (!in_use_.empty()) EndOldestUse();
  return std::move(trace_);
}

void TraceBuilder::EndOldestUse() {
  const Model& model = in_use_.front();
  trace_.steps.push_back({false, model.begin, model.end});
  bytes_in_use_ -= model.bytes;
  in_use_.pop_front();
}

}  // namespace weightd::simulator
