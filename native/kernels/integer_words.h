// The 16-bit formats of the integer product.
#pragma once

#include "integer_shortcuts.h"

namespace corert {

// If both vectors' L2 norms are within this before rounding, their product stays within int32.
inline float largest_norm(int64_t depth) {
  return 46300 - std::sqrt(static_cast<float>(depth)) / 2;
}
constexpr float kLargestWord = 32767;

// int16 by int16. Float weights are scaled, column by column, so that no sum can overflow.
template <bool kVnni>
struct Words {
  using Input = int16_t;
  static constexpr const char* kName = "int16";
  static constexpr int kRows = kTileRows, kColumns = kTileColumns, kStepInputs = 2, kStepDepth = 2,
                       kStepBytes = 4 * kColumns;

  static void pack(PanelWeights& weights, Panel<kColumns>& panel, std::vector<Spill>&) {
    auto* steps = reinterpret_cast<int16_t*>(panel.steps());
    for (int column = 0; column < kColumns; ++column) {
      const float* values = weights.column(column);
      double energy = 0, peak = 0;
      for (const double value : std::span(values, weights.depth)) {
        energy += value * value;
        peak = std::max(peak, std::abs(value));
      }
      const double scale =
          std::max(std::sqrt(energy) / largest_norm(weights.depth), peak / kLargestWord);
      panel.scales[column] = std::isfinite(energy) ? scale : NAN;
      for (int64_t at = 0; at < weights.depth; ++at)
        steps[(at / 2 * kColumns + column) * 2 + at % 2] =
            panel.scales[column] > 0 ? std::nearbyint(values[at] / scale) : 0;
    }
  }

  static void multiply(const Input* const* rows, const Patch& patch, const Panel<kColumns>& panel,
                       const Spill*, Ahead ahead, int32_t* tile) {
    multiply_steps<kRows, Integers, add_word_pairs<kVnni>>(rows, patch, panel.steps(), ahead, tile);
  }
};

// The same sums by Winograd's inner product, which has half the multiplications:
//   a v + b w = (a + w)(b + v) - a b - v w
// The last two terms add up to the row's excess and the column's total. The additions must stay in
// 16 bits, so the size of a large weight is left to a spill.
struct CrossedWords : TwoStepTile {
  using Input = int16_t;
  static constexpr const char* kName = "int16:crossed";
  static constexpr int kStepInputs = 4, kStepDepth = 4;
  static constexpr int16_t kLargestWeight = 12287, kLargestInput = 32767 - kLargestWeight;
  static constexpr int64_t kFastFromDepth = 320;  // In a shallower product, many values are large.
  using Shorts = int16_t __attribute__((vector_size(sizeof(Integers))));

  // A column's norm holds only so many large weights.
  static int64_t most_spills(int64_t steps, const Operand&) {
    const int64_t in_column = std::pow(largest_norm(0) / kLargestWeight, 2);
    return std::min(2 * steps, in_column * kColumns);
  }

  static void pack(PanelWeights& weights, Panel<kColumns>& panel, std::vector<Spill>& spills) {
    Words<false>::pack(weights, panel, spills);
    auto* step = reinterpret_cast<int16_t*>(panel.steps());
    for (int64_t at = 0; at < weights.depth; at += 2, step += 2 * kColumns) {
      int16_t rest[2 * kColumns];
      for (int index = 0; index < 2 * kColumns; ++index) {
        const int16_t part = std::clamp<int16_t>(step[index], -kLargestWeight, kLargestWeight);
        rest[index] = step[index] - part;
        step[index] = part;
        if (at % 4) panel.totals[index / 2] += part * step[index - 2 * kColumns];
      }
      if (std::ranges::count(rest, 0) < 2 * kColumns)
        std::memcpy(spills.emplace_back(Spill{{}, at / weights.run, at % weights.run}).weights,
                    rest, sizeof rest);
    }
  }

  static void multiply(const Input* const* rows, const Patch& patch, const Panel<kColumns>& panel,
                       const Spill* spills, Ahead ahead, int32_t* tile) {
    multiply_steps<kRows, TwoSteps, add, add_word_pairs<false>>(rows, patch, panel.steps(), ahead,
                                                                tile, panel.spills_among(spills));
  }

  static void add(Integers& sum, TwoSteps inputs, TwoSteps weights) {
    const auto plus = [](Integers a, Integers b) {
      return reinterpret_cast<Integers>(reinterpret_cast<Shorts>(a) + reinterpret_cast<Shorts>(b));
    };
    add_spent_word_pairs(sum, plus(inputs.first, weights.second),
                         plus(inputs.second, weights.first));
  }

  static void add_exactly(Integers& sum, TwoSteps inputs, TwoSteps weights) {
    for (const Integers& left : {inputs.first, weights.second})
      for (const Integers& right : {inputs.second, weights.first})
        add_word_pairs<false>(sum, left, right);
  }

  static Integers survey(Integers inputs, Integers& excess) {
    add_word_pairs<false>(excess, inputs, second_steps(inputs));
    const auto words = reinterpret_cast<Shorts>(inputs);
    return reinterpret_cast<Integers>((words > kLargestInput) | (words < -kLargestInput)) != 0;
  }
};

}  // namespace corert
