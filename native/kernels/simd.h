// Vectors as wide as the instruction set that this library is compiled for.
#pragma once

#if defined(__SSE2__)
#include <immintrin.h>
#endif

#include <cstdint>
#include <cstring>
#include <initializer_list>
#include <utility>

namespace corert {

#if defined(CORERT_LANES)  // Lets a narrow CPU test the logic of a wide one.
constexpr int kLanes = CORERT_LANES;
#elif defined(__AVX512F__)
constexpr int kLanes = 16;
#elif defined(__AVX2__)
constexpr int kLanes = 8;
#else
constexpr int kLanes = 4;
#endif

using Floats = float __attribute__((vector_size(kLanes * 4)));
using Integers = int32_t __attribute__((vector_size(kLanes * 4)));
using Quad = float __attribute__((vector_size(16)));

inline Floats splat(float value) { return value - Floats{}; }

// GCC takes a `memcpy` for one of integers, and may then keep a vector in two registers.
template <class Vector>
struct [[gnu::packed, gnu::may_alias]] Unaligned {
  Vector vector;
};

template <class Vector = Floats>
Vector load(const void* source) {
  return static_cast<const Unaligned<Vector>*>(source)->vector;
}

template <class Vector>
void store(void* target, Vector vector) {
  static_cast<Unaligned<Vector>*>(target)->vector = vector;
}

// Starts bringing a line into the second-level cache. Any address will do. Without the `asm`, GCC
// drops a loop or a function that does nothing else.
inline void fetch(const void* address) {
  __builtin_prefetch(address, 0, 2);
  asm volatile("");
}

// The first `count` lanes. The others are zero.
inline Floats load_first(const float* source, int64_t count) {
  Floats vector{};
  for (int lane = 0; lane < kLanes; ++lane)
    if (lane < count) vector[lane] = source[lane];
  return vector;
}

inline void store_first(float* target, Floats vector, int64_t count) {
  for (int lane = 0; lane < kLanes; ++lane)
    if (lane < count) target[lane] = vector[lane];
}

inline Floats maximum(Floats a, Floats b) { return a > b ? a : b; }

// Bit i says whether lane i of a comparison holds.
inline unsigned bits_of(Integers holds) {
#if defined(CORERT_LANES) || !defined(__SSE2__)
  unsigned bits = 0;
  for (int lane = 0; lane < kLanes; ++lane) bits |= (holds[lane] & 1u) << lane;
  return bits;
#elif defined(__AVX512F__)
  return _mm512_movepi32_mask(reinterpret_cast<__m512i>(holds));
#elif defined(__AVX2__)
  return _mm256_movemask_ps(reinterpret_cast<__m256>(holds));
#else
  return _mm_movemask_ps(reinterpret_cast<__m128>(holds));
#endif
}

// Folds the lanes pairwise. `combine` takes vectors of four, and floats.
template <class Combine>
float fold(Floats vector, Combine combine) {
  Quad quads[kLanes / 4];
  store(quads, vector);
  for (int half = kLanes / 8; half > 0; half /= 2)
    for (int index = 0; index < half; ++index)
      quads[index] = combine(quads[index], quads[index + half]);
  const Quad last = quads[0];
  return combine(combine(last[0], last[2]), combine(last[1], last[3]));
}

inline float sum_of(Floats vector) {
  return fold(vector, [](auto a, auto b) { return a + b; });
}

inline float maximum_of(Floats vector) {
  return fold(vector, [](auto a, auto b) { return a > b ? a : b; });
}

// 2^x for x from -126 to 127, to 2e-7. NaN stays NaN.
inline Floats power_of_two(Floats x) {
  constexpr float kRounder = 12582912.0f + 127;  // Adding 1.5 * 2^23 leaves an integer's bits.
  const Floats shifted = x + kRounder, rest = x - (shifted - kRounder);
  Floats series = rest * 0.00132647423f + 0.00967151798f;
  for (const float term : {0.0555073376f, 0.24022242f, 0.693146978f, 1.0f})
    series = series * rest + term;
  using Bits = uint32_t __attribute__((vector_size(kLanes * 4)));
  return series * reinterpret_cast<Floats>(reinterpret_cast<Bits>(shifted) << 23);
}

// e^x for x up to 88. Results too small for a normal float are 0.
inline Floats exponential(Floats x) {
  return x < -87.0f ? Floats{} : power_of_two(x * 1.44269504f);
}

// GCC would load the lanes one by one, if the shuffles were left to it.
inline std::pair<Quad, Quad> interleave(Quad a, Quad b) {
#if defined(__SSE2__)
  return {_mm_unpacklo_ps(a, b), _mm_unpackhi_ps(a, b)};
#else
  return {Quad{a[0], b[0], a[1], b[1]}, Quad{a[2], b[2], a[3], b[3]}};
#endif
}

// target[column * target_stride + row] = row_at(row)[column]
template <class RowAt>
void transpose(RowAt row_at, int64_t rows, int64_t columns, float* target, int64_t target_stride) {
  const int64_t whole_rows = rows & ~3, whole_columns = columns & ~3;
  for (int64_t row = 0; row < whole_rows; row += 4) {
    const float* from[] = {row_at(row), row_at(row + 1), row_at(row + 2), row_at(row + 3)};
    for (int64_t column = 0; column < whole_columns; column += 4) {
      const Quad a = load<Quad>(from[0] + column), b = load<Quad>(from[1] + column),
                 c = load<Quad>(from[2] + column), d = load<Quad>(from[3] + column);
      const auto [low_ac, high_ac] = interleave(a, c);
      const auto [low_bd, high_bd] = interleave(b, d);
      const auto [first, second] = interleave(low_ac, low_bd);
      const auto [third, fourth] = interleave(high_ac, high_bd);
      float* to = target + column * target_stride + row;
      store(to, first);
      store(to + target_stride, second);
      store(to + 2 * target_stride, third);
      store(to + 3 * target_stride, fourth);
    }
  }
  for (int64_t row = 0; row < rows; ++row)
    for (int64_t column = row < whole_rows ? whole_columns : 0; column < columns; ++column)
      target[column * target_stride + row] = row_at(row)[column];
}

}  // namespace corert
