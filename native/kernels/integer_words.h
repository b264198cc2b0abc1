// The 16-bit format of the integer product.
#pragma once

#include "integer_tiles.h"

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
  static constexpr bool kSpills = false;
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
    multiply_steps<kRows, add_word_pairs<kVnni>>(rows, patch, panel.steps(), {}, ahead, tile);
  }
};

}  // namespace corert
