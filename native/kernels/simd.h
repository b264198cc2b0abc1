// Vectors as wide as the instruction set that this library is compiled for.
#pragma once

#if defined(__SSE2__)
#include <immintrin.h>
#endif

#include <algorithm>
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

constexpr float kRounder = 12582912.0f;  // 1.5 * 2^23: adding it leaves an integer's bits.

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
#if defined(__AVX512F__)
  return _mm512_maskz_loadu_ps(_bzhi_u32(-1, std::min<int64_t>(count, kLanes)), source);
#else
  Floats vector{};
  for (int lane = 0; lane < kLanes; ++lane)
    if (lane < count) vector[lane] = source[lane];
  return vector;
#endif
}

inline void store_first(float* target, Floats vector, int64_t count) {
#if defined(__AVX512F__)
  _mm512_mask_storeu_ps(target, _bzhi_u32(-1, std::min<int64_t>(count, kLanes)), vector);
#else
  for (int lane = 0; lane < kLanes; ++lane)
    if (lane < count) target[lane] = vector[lane];
#endif
}

inline Floats load_up_to(const float* source, int64_t count) {
  return count >= kLanes ? load(source) : load_first(source, count);
}

inline void store_up_to(float* target, Floats vector, int64_t count) {
  count >= kLanes ? store(target, vector) : store_first(target, vector, count);
}

// Calls `visit(first, lanes)` on each vector of `count` elements. `lanes` is a constant to the
// compiler but for the last.
template <class Visit>
[[gnu::always_inline]] inline void each_vector(int64_t count, const Visit& visit) {
  int64_t first = 0;
  for (; first + kLanes <= count; first += kLanes)
    visit(first, std::integral_constant<int64_t, kLanes>());
  if (first < count) visit(first, count - first);
}

// These give `b` if either is NaN. Beside a constant, GCC would compare and blend.
#if defined(__AVX512F__)
inline Floats maximum(Floats a, Floats b) { return _mm512_maskz_max_ps(-1, a, b); }
inline Floats minimum(Floats a, Floats b) { return _mm512_maskz_min_ps(-1, a, b); }
#elif defined(__AVX2__) && !defined(CORERT_LANES)
inline Floats maximum(Floats a, Floats b) { return _mm256_max_ps(a, b); }
inline Floats minimum(Floats a, Floats b) { return _mm256_min_ps(a, b); }
#else
inline Floats maximum(Floats a, Floats b) { return a > b ? a : b; }
inline Floats minimum(Floats a, Floats b) { return a < b ? a : b; }
#endif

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

// Every other lane of `a` and then of `b`, from lane `kFirst` on.
template <int kFirst, class Vector>
Vector every_other(Vector a, Vector b) {
  return [=]<int... kLane>(std::integer_sequence<int, kLane...>) {
#if defined(__clang__)
    return __builtin_shufflevector(a, b, (2 * kLane + kFirst)...);
#else
    return __builtin_shuffle(a, b, decltype(a == b){(2 * kLane + kFirst)...});
#endif
  }(std::make_integer_sequence<int, sizeof(a) / sizeof(a[0])>());
}

// Lane i is the fold of the lanes of `vectors[i]`, which are overwritten.
template <class Combine>
Floats fold_each(Floats (&vectors)[kLanes], Combine combine) {
#pragma GCC unroll 4
  for (int count = kLanes / 2; count > 0; count /= 2)
#pragma GCC unroll 8
    for (int index = 0; index < count; ++index) {
      const Floats a = vectors[2 * index], b = vectors[2 * index + 1];
      vectors[index] = combine(every_other<0>(a, b), every_other<1>(a, b));
    }
  return vectors[0];
}

inline float sum_of(Floats vector) {
  return fold(vector, [](auto a, auto b) { return a + b; });
}

inline float maximum_of(Floats vector) {
  return fold(vector, [](auto a, auto b) { return a > b ? a : b; });
}

// 2^x for x from -126 to 127, to 2e-7. NaN stays NaN.
inline Floats power_of_two(Floats x) {
  constexpr float kShift = kRounder + 127;  // With the exponent's bias.
  const Floats shifted = x + kShift, rest = x - (shifted - kShift);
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
