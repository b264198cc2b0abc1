// Scales floats to int16, as far as a product's int32 sums allow.
#pragma once

#include <bit>
#include <cmath>

#include "functions.h"

namespace corert {

using Shorts = int16_t __attribute__((vector_size(sizeof(Integers))));
constexpr int kShortLanes = 2 * kLanes;

// If both vectors' L2 norms are within this before rounding, their product stays within int32.
// A weight can be rounded by a whole step.
inline float largest_norm(int64_t depth) { return 46300 - std::sqrt(static_cast<float>(depth)); }

// In a shallow product many values are large. From some depth on it is worth a bit of their range,
// on every CPU alike, that an input and a weight can be added: see `CrossedWords`.
constexpr int64_t kCrossedFromDepth = 128, kFewLargeFromDepth = 320;
inline int16_t largest_word(int64_t depth) {
  return depth >= kCrossedFromDepth && depth < kFewLargeFromDepth ? 16383 : 32767;
}

// Lane by lane: a sum of squares, and the largest size.
struct Sizes {
  Floats energy{}, peak{};

  [[gnu::always_inline]] static Sizes of(const float* values, int64_t count, float gain = 1) {
    Sizes ways[4];
    int64_t at = 0;
    for (; at + 4 * kLanes <= count; at += 4 * kLanes)
#pragma GCC unroll 4
      for (int way = 0; way < 4; ++way) ways[way].add(load(values + at + way * kLanes), gain);
    for (; at < count; at += kLanes) ways[0].add(load_up_to(values + at, count - at), gain);
    return (ways[0] + ways[1]) + (ways[2] + ways[3]);
  }

  Sizes operator+(Sizes other) const { return {energy + other.energy, maximum(peak, other.peak)}; }

  void add(Floats x, float gain) {
    peak = maximum(lanes::magnitude(x), peak);
    energy += (x * gain) * (x * gain);
  }

  // What to multiply values by, so that their squares stay in the range of floats.
  Floats gain() const {
    return peak > 1e12f ? splat(0x1p-80f) : peak < 1e-12f && peak > 0 ? splat(0x1p80f) : splat(1);
  }

  // The step of int16, where `energy` was measured with `gain()`. NaN if a value is not finite.
  Floats scale(int64_t depth) const {
    Floats root;
    for (int lane = 0; lane < kLanes; ++lane) root[lane] = std::sqrt(energy[lane]);
    const Floats least = maximum(peak * (1.0f / largest_word(depth)), splat(0x1p-126f));
    return energy < INFINITY ? maximum(root / (gain() * largest_norm(depth)), least) : splat(NAN);
  }
};

inline void write_words(const float* values, int64_t count, float gain, int16_t* words) {
  const auto whole = [=](Floats x) { return reinterpret_cast<Shorts>(x * gain + kRounder); };
  int64_t at = 0;
#pragma GCC unroll 2
  for (; at + kShortLanes <= count; at += kShortLanes)
    store(words + at, every_other<0>(whole(load(values + at)), whole(load(values + at + kLanes))));
  if (at < count) [[unlikely]] {
    const int64_t rest = count - at;
    const Shorts last = every_other<0>(
        whole(load_up_to(values + at, rest)),
        whole(rest > kLanes ? load_first(values + at + kLanes, rest - kLanes) : Floats{}));
    std::memcpy(words + at, &last, 2 * rest);
  }
}

// A scale for each of at most a vector's lanes of rows.
template <class RowAt>
Floats scales_of(int rows, int64_t depth, const RowAt& row_at) {
  Floats energies[kLanes], peaks[kLanes];
  for (int row = 0; row < kLanes; ++row) {
    const Sizes own = row < rows ? Sizes::of(row_at(row), depth) : Sizes{};
    energies[row] = own.energy, peaks[row] = own.peak;
  }
  Sizes sizes{fold_each(energies, [](Floats a, Floats b) { return a + b; }),
              fold_each(peaks, maximum)};
  const Floats gains = sizes.gain();
  for (unsigned far = bits_of(gains != 1); far; far &= far - 1) {
    const int row = std::countr_zero(far);
    sizes.energy[row] = sum_of(Sizes::of(row_at(row), depth, gains[row]).energy);
  }
  return sizes.scale(depth);
}

// Gives each of `count` rows a scale of its own. `scaled(row, scale)` says where its words go.
template <class RowAt, class Scaled>
[[gnu::flatten]] void scale_rows(int64_t count, int64_t depth, const RowAt& row_at,
                                 const Scaled& scaled) {
  for (int64_t first = 0; first < count; first += kLanes) {
    const int rows = std::min<int64_t>(kLanes, count - first);
    const Floats scales = scales_of(rows, depth, [&](int row) { return row_at(first + row); }),
                 inverses = 1 / scales;
    for (int row = 0; row < rows; ++row)
      write_words(row_at(first + row), depth, inverses[row], scaled(first + row, scales[row]));
  }
}

}  // namespace corert
