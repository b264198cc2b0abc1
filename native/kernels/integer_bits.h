// The one-bit format of the integer product: XOR and popcount.
#pragma once

#include <array>
#include <bit>

#include "integer_tiles.h"

namespace corert {

// An input stands for four channels: which are negative, and which count at all. Padding does not.
constexpr uint16_t bit_code(unsigned negative, unsigned counted) {
  return (counted << 4 | negative) << 4;
}

// At a code plus four weights' sign bits: their dot product. AVX2 has no popcount of vectors, but
// one shuffle looks up 32 columns' results in these 16 bytes.
alignas(64) inline constexpr auto kBitProducts = [] {
  std::array<int8_t, 4096> products{};
  for (unsigned counted = 0; counted < 16; ++counted)
    for (unsigned negative = 0; negative < 16; ++negative)
      for (unsigned weights = 0; weights < 16; ++weights)
        products[bit_code(negative, counted) + weights] =
            std::popcount(counted) - 2 * std::popcount((negative ^ weights) & counted);
  return products;
}();

// Inputs of -1, 0 or 1 by weights of -1 or 1. A sum may have at most 32,767 terms.
struct Bits {
  using Input = uint16_t;
  static constexpr const char* kName = "bits";
  static constexpr int kRows = 4, kColumns = 64, kStepInputs = 1, kStepDepth = 4,
                       kStepBytes = kColumns;

  using Narrow = int8_t __attribute__((vector_size(32)));
  using Wide = int16_t __attribute__((vector_size(32)));
  static constexpr int64_t kStepsInNarrow = 127 / kStepDepth;

  static Narrow look_up(const int8_t* table, Narrow weights) {
#if defined(__AVX2__)
    return reinterpret_cast<Narrow>(_mm256_shuffle_epi8(
        _mm256_broadcastsi128_si256(load<__m128i>(table)), reinterpret_cast<__m256i>(weights)));
#else
    for (int lane = 0; lane < 32; ++lane) weights[lane] = table[weights[lane]];
    return weights;
#endif
  }

  // Columns are interleaved so that even and odd bytes each widen into 16 consecutive ones.
  static void pack(PanelWeights& weights, Panel<kColumns>& panel, std::vector<Spill>&) {
    for (int column = 0; column < kColumns; ++column)
      for (int64_t at = 0; at < weights.depth; ++at)
        panel.steps()[at / 4 * kColumns + column / 32 * 32 + column % 16 * 2 + column / 16 % 2] |=
            (weights.column(column)[at] < 0) << at % 4;
  }

  [[gnu::noinline]] static void multiply(const Input* const* rows, const Patch& patch,
                                         const Panel<kColumns>& panel, const Spill*, Ahead,
                                         int32_t* tile) {
    Wide sums[kRows][4] = {};
    const char* weights = panel.steps();
    for (const int64_t tap : patch.taps)
      for (int64_t at = tap; at < tap + patch.run;) {
        Narrow parts[kRows][2] = {};
        for (const int64_t end = std::min(at + kStepsInNarrow, tap + patch.run); at < end; ++at) {
          const Narrow columns[] = {load<Narrow>(weights), load<Narrow>(weights + 32)};
          weights += kStepBytes;
#pragma GCC unroll 8
          for (int each = 0; each < 2 * kRows; ++each)
            parts[each / 2][each % 2] +=
                look_up(kBitProducts.data() + rows[each / 2][at], columns[each % 2]);
        }
#pragma GCC unroll 8
        for (int each = 0; each < 2 * kRows; ++each) {
          const Wide both = reinterpret_cast<Wide>(parts[each / 2][each % 2]);
          sums[each / 2][each % 2 * 2] += both << 8 >> 8;
          sums[each / 2][each % 2 * 2 + 1] += both >> 8;
        }
      }
    for (int row = 0; row < kRows; ++row)
      for (int column = 0; column < kColumns; column += kLanes)
        store(tile + row * kBlockColumns + column,
              load_words(reinterpret_cast<const char*>(sums[row]) + 2 * column));
  }

  static Integers load_words(const char* source) {
#if defined(__AVX2__) && !defined(__AVX512F__) && !defined(CORERT_LANES)
    return reinterpret_cast<Integers>(_mm256_cvtepi16_epi32(load<__m128i>(source)));
#else
    using Shorts = int16_t __attribute__((vector_size(2 * kLanes)));
    return __builtin_convertvector(load<Shorts>(source), Integers);
#endif
  }
};

}  // namespace corert
