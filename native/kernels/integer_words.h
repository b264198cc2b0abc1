// The 16-bit formats of the integer product.
#pragma once

#include "integer_scaling.h"
#include "integer_shortcuts.h"

namespace corert {

// int16 by int16. Float weights are scaled, column by column, so that no sum can overflow.
template <bool kVnni>
struct Words {
  using Input = int16_t;
  static constexpr const char* kName = "int16";
  static constexpr int kRows = kTileRows, kColumns = kTileColumns, kStepInputs = 2, kStepDepth = 2,
                       kStepBytes = 4 * kColumns;

  static void pack(PanelWeights& weights, Panel<kColumns>& panel, std::vector<Spill>&) {
    const int64_t depth = weights.depth;
    const float largest = largest_word(weights.terms);
    for (int first = 0; first < kColumns; first += kLanes) {
      for (int column = first; column < first + kLanes; ++column) {
        double energy = 0, peak = 0;  // In one order, so that every CPU gets the same words.
        for (const double value : std::span(weights.column(column), depth))
          energy += value * value, peak = std::max(peak, std::abs(value));
        const double scale =
            std::max({std::sqrt(energy) / largest_norm(weights.terms), peak / largest, 0x1p-126});
        panel.scales[column] = std::isfinite(energy) ? scale : NAN;
      }
      // Inputs often share a mean, which multiplies the sum of a column's rounding errors. So each
      // rounding leans a little against the errors before it.
      Floats owed{};
      const auto word = [&, scales = load(panel.scales + first)](int64_t at) {
        Floats x;
        for (int lane = 0; lane < kLanes; ++lane) x[lane] = weights.column(first + lane)[at];
        x = scales > 0 ? x / scales : Floats{};
        const Floats leaning = lanes::clip(x + owed / 8, -largest, largest),
                     whole = x == 0 ? x : leaning + kRounder - kRounder;
        owed += x - whole;
        return __builtin_convertvector(whole, Integers);
      };
      for (int64_t at = 0; at < depth; at += 2) {
        const Integers low = word(at) & 0xffff;
        store(panel.steps() + (at * kColumns + 2 * first) * 2, low | word(at + 1) << 16);
      }
    }
  }

  static void multiply(const Tile<Input>& tile) {
    multiply_steps<kRows, Integers, add_word_pairs<kVnni>>(tile);
  }

  // For `count` rows that lie end to end. They and their sums need room for an even number.
  // It starts fetching the panel that follows in memory.
  static void multiply_rows(const Input* inputs, int64_t count, const Patch& patch,
                            const Panel<kColumns>& panel, int64_t columns, int32_t* sums) {
    const int64_t steps = patch.run / 2;
    Ahead ahead{panel.steps() + std::max<int64_t>(steps * kStepBytes, 8192),
                divide_up(kStepBytes, divide_up(count, kRows))};
    for (int64_t first = 0; first < count; first += kRows, ahead.address += ahead.pace * steps) {
      const Input* rows[kRows];
      for (int row = 0; row < kRows; ++row) rows[row] = inputs + (first + row) * patch.run;
      const Tile<Input> tile{rows,   patch, panel, nullptr, ahead, sums + first * kBlockColumns,
                             columns};
      constexpr auto add = add_word_pairs<kVnni>;
      if (count - first > 4)
        multiply_steps<kRows, Integers, add>(tile);
      else if (count - first > 2)
        multiply_steps<4, Integers, add>(tile);
      else
        multiply_steps<2, Integers, add>(tile);
    }
  }
};

// The same sums by Winograd's inner product, which has half the multiplications:
//   a v + b w = (a + w)(b + v) - a b - v w
// The terms a b add up to the row's excess, which takes the place of its zero point. The terms v w
// are taken off each column's start. The additions must stay in 16 bits, so the size of a large
// weight is left to a spill.
//
// With VNNI it pays only on a core that has more pipes for adding than for multiplying. One vector
// in four is then multiplied in full, which keeps both kinds busy.
template <bool kVnni>
struct CrossedWords : TwoStepTile {
  using Input = int16_t;
  static constexpr const char* kName = kVnni ? "int16:crossed:vnni" : "int16:crossed";
  static constexpr int kRows = kVnni ? 5 : 4, kShortcutVectors = kTileVectors - kVnni;
  static constexpr int kStepInputs = 4, kStepDepth = 4;

  // Inputs may have the rest of the range. They have outliers more often than weights do.
  static int16_t largest_weight(int64_t terms) {
    return terms < kFewLargeFromDepth ? 16383 : 12287;
  }

  // A column's norm holds only so many large weights.
  static int64_t most_spills(int64_t steps, const Operand& weights) {
    const int64_t terms = weights.size() / weights.shape[0],
                  in_column = std::pow(largest_norm(0) / largest_weight(terms), 2);
    return largest_word(terms) <= largest_weight(terms) ? 0
                                                        : std::min(2 * steps, in_column * kColumns);
  }

  static void pack(PanelWeights& weights, Panel<kColumns>& panel, std::vector<Spill>& spills) {
    Words<false>::pack(weights, panel, spills);
    std::fill_n(panel.totals, kShortcutVectors * kLanes, 1);
    const int16_t limit = largest_weight(weights.terms);
    auto* step = reinterpret_cast<int16_t*>(panel.steps());
    for (int64_t at = 0; at < weights.depth; at += 2, step += 2 * kColumns) {
      int16_t rest[2 * kColumns] = {};
      for (int index = 0; index < kShortcutVectors * kShortLanes; ++index) {
        const int16_t part = std::clamp<int16_t>(step[index], -limit, limit);
        rest[index] = step[index] - part;
        step[index] = part;
        if (at % 4) panel.starts[index / 2] -= part * step[index - 2 * kColumns];
      }
      if (std::ranges::count(rest, 0) < 2 * kColumns)
        std::memcpy(spills.emplace_back(Spill{{}, at / weights.run, at % weights.run}).weights,
                    rest, sizeof rest);
    }
  }

  static void multiply(const Tile<Input>& tile) {
    multiply_steps<kRows, TwoSteps, add, add_word_pairs<kVnni>>(tile);
  }

  static void add(Integers& sum, TwoSteps inputs, TwoSteps weights, int vector) {
    if (vector >= kShortcutVectors) {
      add_word_pairs<kVnni>(sum, inputs.first, weights.first);
      return add_word_pairs<kVnni>(sum, inputs.second, weights.second);
    }
    const auto plus = [](Integers a, Integers b) {
      return reinterpret_cast<Integers>(reinterpret_cast<Shorts>(a) + reinterpret_cast<Shorts>(b));
    };
    add_spent_word_pairs<kVnni>(sum, plus(inputs.first, weights.second),
                                plus(inputs.second, weights.first));
  }

  static void add_exactly(Integers& sum, TwoSteps inputs, TwoSteps weights) {
    for (const Integers& left : {inputs.first, weights.second})
      for (const Integers& right : {inputs.second, weights.first})
        add_word_pairs<kVnni>(sum, left, right);
  }

  static Integers survey(Integers inputs, int64_t terms, Integers& excess) {
    add_word_pairs<false>(excess, inputs, second_steps(inputs));
    const auto words = reinterpret_cast<Shorts>(inputs);
    const int16_t high = 32767 - largest_weight(terms), low = -high;
    return reinterpret_cast<Integers>((words > high) | (words < low)) != 0;
  }
};

}  // namespace corert
