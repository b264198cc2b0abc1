// A format can save multiplications by taking two steps at once, in a way that is wrong where an
// input is large. Such steps are rare, so they are found and put right afterwards.
#pragma once

#include "integer_tiles.h"

namespace corert {

// A format with a shortcut has these:
//   add(sum, inputs, weights)          the shortcut
//   add_exactly(sum, inputs, weights)  what it is meant to add, for any inputs
//   survey(inputs, terms, excess)      the lanes of a row's vector that may be too large. It also
//                                      adds up what the shortcut leaves in each of the row's sums.
// It may name a `Roomier` format, on the same panels, for inputs of which many are large.
struct TwoStepTile {
  static constexpr int kRows = 4, kColumns = kTileColumns, kStepBytes = 8 * kColumns;
  static constexpr int kShortcutVectors = kTileVectors;  // Any others take their steps in full.
};

// Each odd lane moves to the even one before it, and leaves zero.
inline Integers second_steps(Integers inputs) {
  using Longs = uint64_t __attribute__((vector_size(sizeof(Integers))));
  return reinterpret_cast<Integers>(reinterpret_cast<Longs>(inputs) >> 32);
}

struct LargeStep {
  int64_t row, step;  // The step's place in a panel, in bytes.
  const void* inputs;
};

// Adds one row's large steps to `found`, and gives the row's excess.
template <class Format, class Input>
int32_t survey_row(int64_t row, const Input* inputs, const Patch& patch,
                   std::vector<LargeStep>& found) {
  const int64_t steps = patch.run * sizeof(Input) / 4, terms = patch.terms;
  Integers excess{};
  int64_t before = 0;
  for (const int64_t tap : patch.taps) {
    const auto* run = reinterpret_cast<const Unaligned<int32_t>*>(inputs + tap);
    each_vector(steps, [&](int64_t first, auto lanes) {
      Integers values = lanes == kLanes ? load<Integers>(run + first) : Integers{};
      for (int lane = 0; lanes < kLanes && lane < lanes; ++lane)
        values[lane] = run[first + lane].vector;
      const unsigned bits = bits_of(Format::survey(values, terms, excess));
      if (bits) [[unlikely]]
        for (unsigned large = (bits | bits >> 1) & 0x5555; large; large &= large - 1) {
          const int64_t at = first + std::countr_zero(large);
          found.push_back({row, (before + at) * 4 * kTileColumns, run + at});
        }
    });
    before += steps;
  }
  int32_t total = 0;
  for (int lane = 0; lane < kLanes; ++lane) total += excess[lane];
  return total;
}

// `sums` are the row's, for the panel whose `steps` are given.
template <class Format>
void correct(const LargeStep& large, const char* steps, int32_t* sums) {
  const auto inputs = step_inputs<TwoSteps>(large.inputs);
  for (int vector = 0; vector < Format::kShortcutVectors; ++vector) {
    const auto weights = step_weights<TwoSteps>(steps + large.step, vector);
    Integers right = load<Integers>(sums + vector * kLanes), wrong{};
    Format::add_exactly(right, inputs, weights);
    add_at<Format::add>(vector, wrong, inputs, weights);
    store(sums + vector * kLanes, right - wrong);
  }
}

}  // namespace corert
