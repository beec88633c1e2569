#include "bench/simulator/replay/workloads.h"

#include <algorithm>
#include <array>
#include <utility>
#include <vector>

#include "common/base/bytes.h"

namespace weightd::simulator {
namespace {

using Model = TraceBuilder::Model;

constexpr int kRequests = 1500;

// From 12 to 40 models, of which a sixth to a half fit.
std::vector<Model> Catalogue(TraceBuilder& trace) {
  const size_t count = 12 + trace.RandomBelow(29);
  return trace.AddModels(count, 2 + 4 * trace.Random());
}

// From 5 to 16 models that are 5% to 25% over the budget.
std::vector<Model> SlightlyTooMany(TraceBuilder& trace) {
  const size_t count = 5 + trace.RandomBelow(12);
  return trace.AddModels(count, 1.05 + 0.2 * trace.Random());
}

void UseSkewed(TraceBuilder& trace, const std::vector<Model>& models, int requests) {
  const double exponent = 0.7 + 0.5 * trace.Random();
  const size_t workers = 1 + trace.RandomBelow(3);
  for (int i = 0; i < requests; ++i) {
    trace.Use(models[trace.Zipf(models.size(), exponent)], workers);
  }
}

void Skewed(TraceBuilder& trace) { UseSkewed(trace, Catalogue(trace), kRequests); }

void Loop(TraceBuilder& trace) {
  const std::vector<Model> models = SlightlyTooMany(trace);
  for (int round = 0; round < 40; ++round) {
    for (const Model& model : models) trace.Use(model);
  }
}

// Each model of the loop is opened by a few workers in a row.
void LoopOfBursts(TraceBuilder& trace) {
  const std::vector<Model> models = SlightlyTooMany(trace);
  for (int round = 0; round < 40; ++round) {
    for (const Model& model : models) {
      for (size_t left = 1 + trace.RandomBelow(4); left > 0; --left) trace.Use(model);
    }
  }
}

void StreamedLoop(TraceBuilder& trace) {
  const Model model = trace.AddModel(1.05 + 0.2 * trace.Random());
  for (int round = 0; round < 40; ++round) trace.Stream(model);
}

// A model is wanted 5 to 30 times within a short while, among a third of other traffic.
void Bursts(TraceBuilder& trace) {
  const std::vector<Model> models = Catalogue(trace);
  for (int burst = 0; burst < kRequests / 12; ++burst) {
    const Model& wanted = models[trace.RandomBelow(models.size())];
    for (size_t left = 5 + trace.RandomBelow(26); left > 0; --left) {
      trace.Use(wanted);
      if (trace.Random() < 0.5) trace.Use(models[trace.Zipf(models.size(), 1)]);
    }
  }
}

// Models that all fit, and once in between a checkpoint of four budgets.
void Scan(TraceBuilder& trace) {
  const std::vector<Model> models = trace.AddModels(6, 0.3 + 0.65 * trace.Random());
  UseSkewed(trace, models, 100);
  trace.Stream(trace.AddModel(4));
  UseSkewed(trace, models, 100);
}

// Models that fill up to 45% of the budget, and in between 24 others that are each streamed once
// with get and release.
void ScanByTensor(TraceBuilder& trace) {
  const std::vector<Model> models = trace.AddModels(3, 0.2 + 0.25 * trace.Random());
  UseSkewed(trace, models, 100);
  for (const Model& model : trace.AddModels(24, 2)) trace.Stream(model, 2 + trace.RandomBelow(15));
  UseSkewed(trace, models, 100);
}

void Shifting(TraceBuilder& trace) {
  std::vector<Model> models = Catalogue(trace);
  const int phase = 50 + static_cast<int>(trace.RandomBelow(250));
  for (int done = 0; done < kRequests; done += phase) {
    for (size_t i = 1; i < models.size(); ++i) {
      std::swap(models[i], models[trace.RandomBelow(i + 1)]);
    }
    UseSkewed(trace, models, phase);
  }
}

// A third of the models are converted as they load, at 2 to 8 times the cost of a read.
void MixedCosts(TraceBuilder& trace) {
  std::vector<Model> models(24);
  for (Model& model : models) {
    const double cost = trace.RandomBelow(3) == 0 ? 2 + 6 * trace.Random() : 1;
    model = trace.AddModel(0.05 + 0.15 * trace.Random(), cost);
  }
  UseSkewed(trace, models, kRequests);
}

// The more recently a model was used, the likelier it is next, which suits LRU best.
void Recency(TraceBuilder& trace) {
  std::vector<Model> models = Catalogue(trace);
  const double exponent = 0.8 + trace.Random();
  for (int i = 0; i < kRequests; ++i) {
    const auto next = models.begin() + trace.Zipf(models.size(), exponent);
    std::rotate(models.begin(), next, next + 1);
    trace.Use(models.front());
  }
}

// A few models that fit are in use, and now and then the oldest gives way to another.
void Sliding(TraceBuilder& trace) {
  const std::vector<Model> models = trace.AddModels(40, 5);
  const size_t width = 3 + trace.RandomBelow(5);
  for (int i = 0; i < 2 * kRequests; ++i) {
    trace.Use(models[(i / 10 + trace.RandomBelow(width)) % models.size()]);
  }
}

// Four sets of models, each of which nearly fills the budget, take turns at random. The first turn
// of each looks like a scan and is none.
void Swapping(TraceBuilder& trace) {
  std::array<std::vector<Model>, 4> sets;
  for (std::vector<Model>& models : sets) models = trace.AddModels(4, 0.9);
  for (int turn = 0; turn < 80; ++turn) {
    const std::vector<Model>& models = sets[trace.RandomBelow(sets.size())];
    for (int i = 0; i < 20; ++i) trace.Use(models[trace.RandomBelow(models.size())]);
  }
}

constexpr double kNearLru = 1.05;
constexpr auto kWorkloads = std::to_array<Workload>({
    {"skewed popularity", kNearLru, Skewed},
    {"loop", 0.5, Loop},
    {"loop of bursts", 0.5, LoopOfBursts},
    {"streamed loop", 0.5, StreamedLoop},
    {"bursts", kNearLru, Bursts},
    {"one-off scan", kNearLru, Scan},
    {"scan by tensor", 0.5, ScanByTensor},
    {"shifting popularity", kNearLru, Shifting},
    {"mixed reload costs", kNearLru, MixedCosts},
    {"recency", kNearLru, Recency},
    {"sliding working set", kNearLru, Sliding},
    {"swapping sets", kNearLru, Swapping},
});

}  // namespace

Trace Workload::Generate(uint64_t seed) const {
  constexpr std::array kBudgets = {2 * kGiB, 16 * kGiB, 80 * kGiB, 512 * kGiB};
  TraceBuilder trace(seed, kBudgets[seed % kBudgets.size()]);
  write(trace);
  return trace.Finish();
}

std::span<const Workload> Workloads() { return kWorkloads; }

}  // namespace weightd::simulator
