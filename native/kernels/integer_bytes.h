// The 8-bit formats of the integer product.
#pragma once

#include "integer_shortcuts.h"

namespace corert {

// A pair of uint8 by int8 products can pass 16 bits only if the inputs' sum passes 256, and the
// weights' passes 128 in size. Trained weights have about one such pair in each column.
inline bool may_saturate(const float* pair) { return std::abs(pair[0] + pair[1]) > 128; }

// uint8 by whole weights from -255 to 255. What could saturate, or does not fit int8, is split over
// the regular step and spills.
template <bool kVnni>
struct Bytes {
  using Input = uint8_t;
  static constexpr const char* kName = kVnni ? "int8:vnni" : "int8";
  static constexpr int kRows = kLanes == 16 ? 6 : 5, kColumns = kTileColumns, kStepInputs = 4,
                       kStepDepth = 4, kStepBytes = 4 * kColumns;

  static int64_t most_spills(int64_t steps, const Operand& weights) {
    return weights.is<int8_t>() ? steps : 3 * steps;
  }

  // Moves as much of a step's weights as is safe into `target`. Gives whether any is left.
  static bool take_safe_part(PanelWeights& weights, int64_t at, char* target) {
    bool left = false;
    for (int column = 0; column < kColumns; ++column)
      for (int first = 0; first < 4; first += 2) {
        float* pair = weights.column(column) + at + first;
        const bool safe = kVnni || !may_saturate(pair);
        for (int index = 0; index < 2; ++index) {
          const float part = std::clamp<float>(pair[index], safe ? -128 : -64, safe ? 127 : 64);
          target[4 * column + first + index] = static_cast<int8_t>(part);
          left |= (pair[index] -= part) != 0;
        }
      }
    return left;
  }

  static void pack(PanelWeights& weights, Panel<kColumns>& panel, std::vector<Spill>& spills) {
    for (int64_t at = 0; at < weights.depth; at += 4) {
      char* target = panel.steps() + at * kColumns;
      while (take_safe_part(weights, at, target))
        target = spills.emplace_back(Spill{{}, at / weights.run, at % weights.run}).weights;
    }
  }

  static void multiply(const Tile<Input>& tile) {
    multiply_steps<kRows, Integers, add_byte_quads<kVnni>, add_byte_quads<kVnni>>(tile);
  }
};

// uint8 by int8, faster where most inputs are small, as after a ReLU. `kNarrow` products are added
// in 16 bits, which hold them if their inputs' sum is at most 256. That is four, or two.
template <int kNarrow>
struct SmallBytes : TwoStepTile {
  using Input = uint8_t;
  using Roomier = SmallBytes<2>;
  static constexpr const char* kName = "int8:small";
  static constexpr int kStepInputs = 8, kStepDepth = 8;

  static void pack(PanelWeights& weights, Panel<kColumns>& panel, std::vector<Spill>&) {
    for (int column = 0; column < kColumns; ++column)
      for (int64_t at = 0; at < weights.depth; at += 4)
        std::copy_n(weights.column(column) + at, 4,
                    reinterpret_cast<int8_t*>(panel.steps()) + at * kColumns + column * 4);
  }

  static void multiply(const Tile<Input>& tile) { multiply_steps<kRows, TwoSteps, add>(tile); }

  static void add(Integers& sum, TwoSteps inputs, TwoSteps weights) {
    if constexpr (kNarrow == 4) return add_narrow_byte_quads(sum, inputs, weights);
    add_byte_quads<false>(sum, inputs.first, weights.first);
    add_byte_quads<false>(sum, inputs.second, weights.second);
  }

  // Neither the inputs' highest bits alone can saturate a pair, nor their other bits.
  static void add_exactly(Integers& sum, TwoSteps inputs, TwoSteps weights) {
    for (const int32_t bits : {0x7f7f7f7f, ~0x7f7f7f7f})
      Roomier::add(sum, {inputs.first & bits, inputs.second & bits}, weights);
  }

  static Integers survey(Integers inputs, int64_t, Integers&) {
    Integers sums = (inputs & 0x00ff00ff) + (inputs >> 8 & 0x00ff00ff);
    if constexpr (kNarrow == 4) sums += second_steps(sums);
    return ((sums + 255 * 0x10001) & 0x06000600) > 0;
  }
};

}  // namespace corert
