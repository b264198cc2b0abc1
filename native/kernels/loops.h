// Loops over threads and over strided tensors.
#pragma once

#include <omp.h>

#include <algorithm>
#include <array>
#include <numeric>

#include "step.h"

namespace corert {

// Calls `body(begin, end, thread)` on shares of [0, count). `cost` is roughly the operations for
// one item. The body must not throw.
template <class Body>
void parallel_for(int64_t count, int64_t cost, const Body& body) {
  constexpr int64_t kWorthSharing = 1 << 15;
  if (count < 2 || count * cost < kWorthSharing || omp_get_max_threads() == 1)
    return body(int64_t{0}, count, 0);
#pragma omp parallel
  {
    const int threads = omp_get_num_threads(), thread = omp_get_thread_num();
    body(count * thread / threads, count * (thread + 1) / threads, thread);
  }
}

// Visits operands of one shape in the memory order of the last, in the longest runs that their
// strides allow.
class Walk {
 public:
  static constexpr size_t kMostOperands = 4;
  using Offsets = std::array<int64_t, kMostOperands>;  // In elements, one for each operand.

  explicit Walk(const Operands& operands) {
    require(!operands.empty() && operands.size() <= kMostOperands, "too many operands");
    const Operand& last = operands.back();
    for (const Operand& operand : operands)
      require(operand.present() && operand.shape == last.shape, "the shapes differ");
    std::vector<size_t> order(last.rank());
    std::iota(order.begin(), order.end(), 0);
    std::stable_sort(order.begin(), order.end(),
                     [&](size_t a, size_t b) { return last.strides[a] < last.strides[b]; });
    for (size_t axis : order) {
      if (last.shape[axis] == 1) continue;
      Axis next{last.shape[axis], {}};
      bool continues = !axes_.empty();
      for (size_t index = 0; index < operands.size(); ++index) {
        next.strides[index] = operands[index].strides[axis];
        continues =
            continues && next.strides[index] == axes_.back().strides[index] * axes_.back().extent;
      }
      if (continues)
        axes_.back().extent *= next.extent;
      else
        axes_.push_back(next);
    }
    axes_.resize(std::max<size_t>(axes_.size(), 2), {1, {}});
    // A call for each pixel's three colours would cost more than their work.
    if (axes_[0].extent <= 4 && axes_[1].extent >= 32) std::swap(axes_[0], axes_[1]);
    size_ = last.size();
  }

  // The step from one element of a run to the next.
  const Offsets& strides() const { return axes_[0].strides; }

  // Calls `visit(offsets, count)` for each run.
  template <class Visit>
  void each(const Visit& visit) const {
    if (size_ == 0) return;
    parallel_for(size_, 1, [&](int64_t begin, int64_t end, int) {
      while (begin < end) {
        Offsets offsets{};
        int64_t rest = begin;
        for (const Axis& axis : axes_) {
          advance(offsets, axis, rest % axis.extent);
          rest /= axis.extent;
        }
        int64_t skipped = begin % axes_[0].extent;
        for (int64_t line = begin / axes_[0].extent % axes_[1].extent;
             line < axes_[1].extent && begin < end; ++line) {
          const int64_t count = std::min(axes_[0].extent - skipped, end - begin);
          visit(offsets, count);
          begin += count;
          advance(offsets, axes_[1], 1);
          if (skipped) advance(offsets, axes_[0], -skipped);
          skipped = 0;
        }
      }
    });
  }

 private:
  struct Axis {
    int64_t extent;
    Offsets strides;
  };

  static void advance(Offsets& offsets, const Axis& axis, int64_t steps) {
    for (size_t index = 0; index < kMostOperands; ++index)
      offsets[index] += steps * axis.strides[index];
  }

  std::vector<Axis> axes_;  // Innermost first, and at least two.
  int64_t size_;
};

// One run of an elementwise step: pointers to its first elements, the output's last.
using RunKernel = void (*)(char* const* data, const int64_t* strides, int64_t count, float alpha,
                           float beta);

inline Step elementwise_step(const Operands& operands, RunKernel kernel, float alpha = 0,
                             float beta = 0) {
  const Walk walk(operands);
  Dims item_bytes;
  for (const Operand& operand : operands) item_bytes.push_back(operand.item_bytes);
  return {[=](const Call& call) {
    walk.each([&](const Walk::Offsets& offsets, int64_t count) {
      char* data[Walk::kMostOperands];
      for (size_t index = 0; index < item_bytes.size(); ++index)
        data[index] = call.at<char>(index) + offsets[index] * item_bytes[index];
      kernel(data, walk.strides().data(), count, alpha, beta);
    });
  }};
}

}  // namespace corert
