// Conversions between floats and the 8-bit levels that stand for them.
#pragma once

#include "simd.h"
#include "step.h"

namespace corert {

// Level q stands for (q - zero) * scale, and lies from `low` to `high`.
struct Grid {
  float scale = 1, zero = 0, low = 0, high = 255;

  static Grid of(const std::vector<double>& given) {
    require(given.size() == 4, "a grid is a scale, a zero point and two bounds");
    return {static_cast<float>(given[0]), static_cast<float>(given[1]),
            static_cast<float>(given[2]), static_cast<float>(given[3])};
  }

  // The nearest level minus the zero point, for a value that is already divided by the scale.
  Floats nearest(Floats x) const { return rounding(x) - kRounder; }

  // The nearest level, in the lowest byte of each lane.
  Integers level(Floats x) const {
    return reinterpret_cast<Integers>(rounding(x)) + static_cast<int32_t>(zero);
  }

 private:
  Floats rounding(Floats x) const {
    return minimum(maximum(x, splat(low - zero)), splat(high - zero)) + kRounder;
  }
};

// `count` bytes, at most a vector's lanes. Signed ones take a `flip` of 128, and are raised by it.
inline Floats load_levels(const uint8_t* source, int64_t count, int32_t flip) {
  uint8_t part[kLanes] = {};
  if (count < kLanes) source = static_cast<uint8_t*>(std::memcpy(part, source, count));
  Integers levels;
#if defined(__AVX512F__)
  levels = reinterpret_cast<Integers>(_mm512_maskz_cvtepu8_epi32(-1, load<__m128i>(source)));
#elif defined(__AVX2__) && !defined(CORERT_LANES)
  levels = reinterpret_cast<Integers>(_mm256_cvtepu8_epi32(_mm_loadu_si64(source)));
#else
  for (int lane = 0; lane < kLanes; ++lane) levels[lane] = source[lane];
#endif
  return __builtin_convertvector(levels ^ flip, Floats);
}

// Stores the lowest byte of each of the first `count` lanes.
inline void store_levels(uint8_t* target, Integers levels, int64_t count) {
#if defined(__AVX2__) && !defined(__AVX512F__) && !defined(CORERT_LANES)
  const __m256i halves =
      _mm256_shuffle_epi8(reinterpret_cast<__m256i>(levels), _mm256_set1_epi32(0x0c080400));
  const int64_t bytes =
      _mm_unpacklo_epi32(_mm256_castsi256_si128(halves), _mm256_extracti128_si256(halves, 1))[0];
#else
  using Bytes = uint8_t __attribute__((vector_size(kLanes)));
  const Bytes bytes = __builtin_convertvector(levels, Bytes);
#endif
  if (count >= kLanes) return store(target, bytes);
  for (int lane = 0; lane < count; ++lane) target[lane] = levels[lane];
}

inline bool holds_bytes(const Operand& operand) {
  return operand.is<uint8_t>() || operand.is<int8_t>();
}

}  // namespace corert
