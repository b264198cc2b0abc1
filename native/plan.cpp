#include "plan.h"

#include <omp.h>

#include <algorithm>
#include <cfenv>
#include <ctime>
#if defined(__SSE__)
#include <xmmintrin.h>
#endif

namespace corert {
namespace {

// Denormals cost a hundred cycles each. The flags that flush them belong to a thread, and the
// caller's own arithmetic must not be left with them.
class FlushDenormals {
#if defined(__SSE__)
 public:
  FlushDenormals() { set(previous_ | kFlushToZero | kDenormalsAreZero); }
  ~FlushDenormals() { set(previous_); }

 private:
  static constexpr unsigned kFlushToZero = 0x8000, kDenormalsAreZero = 0x40;
  static void set(unsigned flags) {
#pragma omp parallel if (omp_get_max_threads() > 1)
    _mm_setcsr(flags);
  }
  unsigned previous_ = _mm_getcsr();
#endif
};

// Whether any thread of the team has performed an invalid operation since the last call.
bool take_invalid_flag() {
  const auto take = [] { return std::fetestexcept(FE_INVALID) && !std::feclearexcept(FE_INVALID); };
  if (omp_get_max_threads() == 1) return take();
  bool raised = false;
#pragma omp parallel reduction(|| : raised)
  raised = take();
  return raised;
}

}  // namespace

CheckedStep::CheckedStep(Step made, const Operands& operands) : step(std::move(made)) {
  for (const Operand& operand : operands) {
    int64_t low = 0, high = 1;
    for (size_t axis = 0; axis < operand.rank(); ++axis)
      (operand.strides[axis] < 0 ? low : high) += (operand.shape[axis] - 1) * operand.strides[axis];
    if (operand.size() == 0) low = high = 0;
    reach.emplace_back(low * operand.item_bytes, high * operand.item_bytes);
  }
  if (step.packing.pack) reach.at(1) = {0, step.packing.bytes};
}

ThreadScope::ThreadScope(int threads) : previous_(omp_get_max_threads()) {
  omp_set_num_threads(threads);
}
ThreadScope::~ThreadScope() { omp_set_num_threads(previous_); }

Plan::Plan(std::vector<std::shared_ptr<CheckedStep>> steps,
           std::vector<std::vector<Location>> locations, int threads)
    : steps_(std::move(steps)),
      locations_(std::move(locations)),
      needed_bytes_(1, 0),
      threads_(threads) {
  require(steps_.size() == locations_.size(), "each step needs its locations");
  for (size_t index = 0; index < steps_.size(); ++index) {
    const CheckedStep& checked = *steps_[index];
    require(checked.reach.size() == locations_[index].size(), "each operand needs a location");
    needed_bytes_[0] = std::max(needed_bytes_[0], checked.step.scratch_bytes);
    for (size_t operand = 0; operand < checked.reach.size(); ++operand) {
      const auto [region, offset] = locations_[index][operand];
      const auto [low, high] = checked.reach[operand];
      if (low == high) continue;
      require(region > 0 && offset + low >= 0, "an operand starts outside its memory");
      needed_bytes_.resize(std::max<size_t>(needed_bytes_.size(), region + 1));
      needed_bytes_[region] = std::max(needed_bytes_[region], offset + high);
    }
  }
}

Dims Plan::run(const std::vector<Region>& regions, int64_t repeats, double* seconds) const {
  for (size_t index = 0; index < needed_bytes_.size(); ++index) {
    const Region& region = regions.at(index);
    require(needed_bytes_[index] == 0 ||
                (region.advance >= 0 &&
                 needed_bytes_[index] + (repeats - 1) * region.advance <= region.bytes),
            "an operand ends outside its memory");
  }
  // One thread's own time leaves out what other processes take from it.
  const auto now = [clock = threads_ == 1 ? CLOCK_THREAD_CPUTIME_ID : CLOCK_MONOTONIC] {
    timespec time;
    clock_gettime(clock, &time);
    return time.tv_sec + time.tv_nsec * 1e-9;
  };
  const ThreadScope team(threads_);
  [[maybe_unused]] const FlushDenormals flush;
  std::vector<void*> data;
  Dims abandoned;
  for (int64_t repeat = 0; repeat < repeats; ++repeat) {
    for (size_t index = 0; index < steps_.size(); ++index) {
      data.clear();
      for (const auto& [region, offset] : locations_[index])
        data.push_back(region < 0
                           ? nullptr
                           : regions.at(region).start + repeat * regions[region].advance + offset);
      const Step& step = steps_[index]->step;
      const double start = seconds ? now() : 0;
      if (step.needs_finite) take_invalid_flag();
      step.run({data.data(), regions[0].start});
      if (step.needs_finite && take_invalid_flag()) {
        abandoned.push_back(repeat);
        break;
      }
      if (seconds) seconds[index] += now() - start;
    }
  }
  return abandoned;
}

}  // namespace corert
