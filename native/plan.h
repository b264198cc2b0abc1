// The executor: a list of steps, each told where its operands lie.
#pragma once

#include <memory>
#include <utility>

#include "step.h"

namespace corert {

// A step together with the bytes that each operand may touch, relative to its pointer.
struct CheckedStep {
  CheckedStep(Step step, const Operands& operands);

  Step step;
  std::vector<std::pair<int64_t, int64_t>> reach;
};

// Memory that a plan may use. It moves on by `advance` bytes with each repeat.
struct Region {
  char* start;
  int64_t bytes;
  int64_t advance = 0;
};

// A region's index and a byte offset into it. The index of an absent operand is -1.
using Location = std::pair<int64_t, int64_t>;

// Gives the calling thread an OpenMP team size, and restores the one that it had.
class ThreadScope {
 public:
  explicit ThreadScope(int threads);
  ~ThreadScope();

 private:
  int previous_;
};

class Plan {
 public:
  Plan(std::vector<std::shared_ptr<CheckedStep>> steps,
       std::vector<std::vector<Location>> locations, int threads);

  // Region 0 is scratch. `seconds`, if given, gains each step's time.
  // Gives the repeats that were abandoned at a step that needs finite values and met others.
  Dims run(const std::vector<Region>& regions, int64_t repeats, double* seconds) const;
  size_t size() const { return steps_.size(); }

 private:
  std::vector<std::shared_ptr<CheckedStep>> steps_;
  std::vector<std::vector<Location>> locations_;
  std::vector<int64_t> needed_bytes_;
  int threads_;
};

}  // namespace corert
