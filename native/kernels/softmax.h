// The first two passes of a softmax, shared with attention.
#pragma once

#include <limits>

#include "simd.h"

namespace corert {

constexpr float kMinusInfinity = -std::numeric_limits<float>::infinity();

// Rows are whole vectors, padded with minus infinity.
inline float largest_of(const float* row, int64_t padded) {
  Floats top = splat(kMinusInfinity);
  for (int64_t index = 0; index < padded; index += kLanes) top = maximum(load(row + index), top);
  return maximum_of(top);
}

// Replaces each x by e^(x - largest), and gives the sum.
inline float exponentiate(float* row, int64_t padded, float largest) {
  Floats sum{};
  for (int64_t index = 0; index < padded; index += kLanes) {
    const Floats value = exponential(load(row + index) - largest);
    store(row + index, value);
    sum += value;
  }
  return sum_of(sum);
}

}  // namespace corert
