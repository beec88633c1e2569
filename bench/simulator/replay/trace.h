// Seeded traces of workers that hold and release the segments of models.
#pragma once

#include <cstdint>
#include <deque>
#include <random>
#include <vector>

namespace weightd::simulator {

struct Trace {
  struct Segment {
    uint64_t bytes;
    double reload_cost;
  };
  // The segments from `begin` up to `end` are held, or released, together.
  struct Step {
    bool holds;
    uint32_t begin;
    uint32_t end;
  };

  uint64_t budget_bytes = 0;
  std::vector<Segment> segments;
  std::vector<Step> steps;
};

// Makes a trace in which what is held always fits the budget.
class TraceBuilder {
 public:
  struct Model {
    uint32_t begin;
    uint32_t end;
    uint64_t bytes;
  };

  TraceBuilder(uint64_t seed, uint64_t budget_bytes);

  // From 0 up to 1, and the same with every standard library, unlike its distributions.
  double Random();
  size_t RandomBelow(size_t count) { return static_cast<size_t>(Random() * count); }
  // An index below `count`, by Zipf's law.
  size_t Zipf(size_t count, double exponent);

  // Sizes are in budgets.
  Model AddModel(double size, double reload_cost = 1);
  // Models whose sizes differ up to fourfold and add up to `total_size`.
  std::vector<Model> AddModels(size_t count, double total_size);

  // A worker holds all of the model, until `workers` more have started or its room is needed.
  // It streams a model that is larger than the budget.
  void Use(const Model& model, size_t workers = 1);
  // A worker holds one segment after another, each once for each of its tensors.
  void Stream(const Model& model, size_t tensors_per_segment = 1);

  Trace Finish();

 private:
  void EndOldestUse();

  std::mt19937_64 random_;
  Trace trace_;
  std::deque<Model> in_use_;
  uint64_t bytes_in_use_ = 0;
};

}  // namespace weightd::simulator
