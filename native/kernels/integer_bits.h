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
// one shuffle looks up 32 or 64 columns' results in these 16 bytes.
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
  static constexpr int kColumns = 64, kStepInputs = 1, kStepDepth = 4, kStepBytes = kColumns;
  static constexpr int kWidth = kLanes == 16 ? 64 : 32, kVectors = kColumns / kWidth,
                       kRows = 8 / kVectors;

  using Narrow = int8_t __attribute__((vector_size(kWidth)));
  using Wide = int16_t __attribute__((vector_size(kWidth)));
  static constexpr int64_t kStepsInNarrow = 127 / kStepDepth;

  static Narrow look_up(const int8_t* table, Narrow weights) {
#if defined(__AVX512F__)
    return reinterpret_cast<Narrow>(
        _mm512_shuffle_epi8(_mm512_maskz_broadcast_i32x4(-1, load<__m128i>(table)),
                            reinterpret_cast<__m512i>(weights)));
#elif defined(__AVX2__) && !defined(CORERT_LANES)
    return reinterpret_cast<Narrow>(_mm256_shuffle_epi8(
        _mm256_broadcastsi128_si256(load<__m128i>(table)), reinterpret_cast<__m256i>(weights)));
#else
    for (int lane = 0; lane < kWidth; ++lane) weights[lane] = table[weights[lane]];
    return weights;
#endif
  }

  // Columns are interleaved so that even and odd bytes each widen into consecutive ones.
  static void pack(PanelWeights& weights, Panel<kColumns>& panel, std::vector<Spill>&) {
    for (int column = 0; column < kColumns; ++column)
      for (int64_t at = 0; at < weights.depth; ++at)
        panel.steps()[at / 4 * kColumns + column / kWidth * kWidth + column % (kWidth / 2) * 2 +
                      column / (kWidth / 2) % 2] |= (weights.column(column)[at] < 0) << at % 4;
  }

  [[gnu::noinline]] static void multiply(const Tile<Input, kColumns>& tile) {
    const Patch& patch = tile.patch;
    const Input* const* rows = tile.rows;
    Wide sums[kRows][2 * kVectors] = {};
    const char* weights = tile.panel.steps();
    for (const int64_t tap : patch.taps)
      for (int64_t at = tap; at < tap + patch.run;) {
        Narrow parts[kRows][kVectors] = {};
        for (const int64_t end = std::min(at + kStepsInNarrow, tap + patch.run); at < end; ++at) {
#pragma GCC unroll 8
          for (int row = 0; row < kRows; ++row)
#pragma GCC unroll 2
            for (int vector = 0; vector < kVectors; ++vector)
              parts[row][vector] += look_up(kBitProducts.data() + rows[row][at],
                                            load<Narrow>(weights + vector * kWidth));
          weights += kStepBytes;
        }
#pragma GCC unroll 8
        for (int row = 0; row < kRows; ++row)
#pragma GCC unroll 2
          for (int vector = 0; vector < kVectors; ++vector) {
            const Wide both = reinterpret_cast<Wide>(parts[row][vector]);
            sums[row][2 * vector] += both << 8 >> 8;
            sums[row][2 * vector + 1] += both >> 8;
          }
      }
    for (int row = 0; row < kRows; ++row)
      for (int column = 0; column < kColumns; column += kLanes)
        store(tile.sums + row * kBlockColumns + column,
              load_words(reinterpret_cast<const char*>(sums[row]) + 2 * column));
  }

  static Integers load_words(const char* source) {
#if defined(__AVX512F__)
    return reinterpret_cast<Integers>(_mm512_maskz_cvtepi16_epi32(-1, load<__m256i>(source)));
#elif defined(__AVX2__) && !defined(CORERT_LANES)
    return reinterpret_cast<Integers>(_mm256_cvtepi16_epi32(load<__m128i>(source)));
#else
    using Shorts = int16_t __attribute__((vector_size(2 * kLanes)));
    return __builtin_convertvector(load<Shorts>(source), Integers);
#endif
  }
};

}  // namespace corert
