// The 8-bit formats of the integer product.
#pragma once

#include "integer_tiles.h"

namespace corert {

// A pair of uint8 by int8 products can pass 16 bits only if the inputs' sum passes 256, and the
// weights' passes 128 in size. Trained weights have about one such pair in each column.
inline bool may_saturate(const float* pair) { return std::abs(pair[0] + pair[1]) > 128; }

struct ByteSteps {
  using Input = uint8_t;
  static constexpr int kRows = kLanes == 16 ? 6 : 5, kColumns = kTileColumns, kStepInputs = 4,
                       kStepDepth = 4, kStepBytes = 4 * kColumns;
};

// uint8 by whole weights from -255 to 255. What could saturate, or does not fit int8, is split over
// the regular step and spills.
template <bool kVnni>
struct Bytes : ByteSteps {
  static constexpr const char* kName = kVnni ? "int8:vnni" : "int8";
  static constexpr bool kSpills = true;

  // Moves as much of a step's weights as is safe into `target`. Gives whether any is left.
  static bool take_safe_part(PanelWeights& weights, int64_t at, int8_t (*target)[4]) {
    bool left = false;
    for (int column = 0; column < kColumns; ++column)
      for (int first = 0; first < 4; first += 2) {
        float* pair = weights.column(column) + at + first;
        const bool safe = kVnni || !may_saturate(pair);
        for (int index = 0; index < 2; ++index) {
          const float part = std::clamp<float>(pair[index], safe ? -128 : -64, safe ? 127 : 64);
          target[column][first + index] = part;
          left |= (pair[index] -= part) != 0;
        }
      }
    return left;
  }

  static void pack(PanelWeights& weights, Panel<kColumns>& panel, std::vector<Spill>& spills) {
    for (int64_t at = 0; at < weights.depth; at += 4) {
      auto* target = reinterpret_cast<int8_t (*)[4]>(panel.steps() + at * kColumns);
      while (take_safe_part(weights, at, target))
        target = spills.emplace_back(Spill{{}, at / weights.run, at % weights.run}).weights;
    }
  }

  static void multiply(const Input* const* rows, const Patch& patch, const Panel<kColumns>& panel,
                       const Spill* spills, Ahead ahead, int32_t* tile) {
    multiply_steps<kRows, add_byte_quads<kVnni>>(
        rows, patch, panel.steps(),
        {spills + panel.first_spill, spills + panel.first_spill + panel.spills}, ahead, tile);
  }
};

// uint8 by int8, faster where most inputs are small, as after a ReLU. The weights stay whole, and
// `correct` redoes each step of a row that has a large pair of inputs.
struct SmallBytes : ByteSteps {
  static constexpr const char* kName = "int8:small";
  static constexpr bool kSpills = false;
  static constexpr int32_t kHighBits = 0x80808080;

  static void pack(PanelWeights& weights, Panel<kColumns>& panel, std::vector<Spill>&) {
    for (int column = 0; column < kColumns; ++column)
      for (int64_t at = 0; at < weights.depth; at += 4) {
        const float* quad = weights.column(column) + at;
        std::copy_n(quad, 4, reinterpret_cast<int8_t*>(panel.steps()) + at * kColumns + column * 4);
        panel.may_saturate |= may_saturate(quad) || may_saturate(quad + 2);
      }
  }

  static void multiply(const Input* const* rows, const Patch& patch, const Panel<kColumns>& panel,
                       const Spill*, Ahead ahead, int32_t* tile) {
    multiply_steps<kRows, add_byte_quads<false>>(rows, patch, panel.steps(), {}, ahead, tile);
  }

  // Gives whether the row has a large pair of inputs.
  static bool correct(const Input* row, const Patch& patch, const char* steps, int64_t panel_bytes,
                      int64_t panels, int32_t* sums) {
    bool found = false;
    for (const int64_t tap : patch.taps) {
      for (int64_t first = 0; first < patch.run; first += 32)
        for (uint32_t large = large_steps(row + tap + first, patch.run - first); large;
             large &= large - 1) {
          const int64_t at = first + std::countr_zero(large);
          for (int64_t panel = 0; panel < panels; ++panel)
            redo(load<int32_t>(row + tap + at) - Integers{},
                 steps + panel * panel_bytes + at * kColumns, sums + panel * kColumns);
          found = true;
        }
      steps += patch.run * kColumns;
    }
    return found;
  }

 private:
  // Among the first 32 inputs, bit i says that the step at i has a pair whose sum reaches 255.
  static uint32_t large_steps(const Input* inputs, int64_t count) {
    uint32_t bits = 0;
#if defined(__AVX2__)
    if (count >= 32) {
      const __m256i pairs = load<__m256i>(inputs);
      bits = _mm256_movemask_epi8(_mm256_avg_epu8(pairs, _mm256_srli_epi16(pairs, 8)));
      count = 0;
    }
#endif
    for (int at = 0; at < std::min<int64_t>(count, 32); at += 2)
      bits |= uint32_t{inputs[at] + inputs[at + 1] >= 255} << at;
    return (bits | bits >> 2) & 0x11111111;
  }

  // Neither the inputs' highest bits alone can saturate, nor their other bits.
  static void redo(Integers inputs, const char* step, int32_t* sums) {
    for (int column = 0; column < kColumns; column += kLanes) {
      const Integers weights = load<Integers>(step + 4 * column);
      Integers right = load<Integers>(sums + column), wrong{};
      add_byte_quads<false>(right, inputs & kHighBits, weights);
      add_byte_quads<false>(right, inputs & ~kHighBits, weights);
      add_byte_quads<false>(wrong, inputs, weights);
      store(sums + column, right - wrong);
    }
  }
};

}  // namespace corert
