// The first two passes of a softmax, shared with attention.
#pragma once

#include <limits>

#include "simd.h"

namespace corert {

constexpr float kMinusInfinity = -std::numeric_limits<float>::infinity();

struct Exponentials {
  float largest, sum;
};

// Replaces each x by e^(x - largest). The row is whole vectors, padded with minus infinity.
inline Exponentials exponentiate(float* row, int64_t padded) {
  Floats top = splat(kMinusInfinity), sum{};
  for (int64_t index = 0; index < padded; index += kLanes) top = maximum(load(row + index), top);
  const float largest = maximum_of(top);
  for (int64_t index = 0; index < padded; index += kLanes) {
    const Floats value = exponential(load(row + index) - largest);
    store(row + index, value);
    sum += value;
  }
  return {largest, sum_of(sum)};
}

}  // namespace corert
