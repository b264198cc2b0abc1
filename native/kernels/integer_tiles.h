// What the integer product's number formats share. A format says how a panel of weights is stored,
// and multiplies a register tile of rows by it into exact int32 sums.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <span>

#include "integer_instructions.h"
#include "integer_levels.h"
#include "tile.h"

namespace corert {

// Sums are gathered in a block of this many columns.
constexpr int kBlockColumns = 64;

// A row of the product reads `run` consecutive elements at each of the offsets in `taps`.
struct Patch {
  Dims taps;
  int64_t run, terms;  // The run is whole steps. `terms` counts the elements that have a weight.
};

// A panel's weights as [columns, taps, run]. Zeros round the run up to whole steps.
struct PanelWeights {
  std::vector<float> values;
  int64_t depth, run, terms;  // `terms` is the depth without those zeros.

  float* column(int64_t index) { return values.data() + index * depth; }
};

// Memory to start fetching: `pace` bytes further with each step.
struct Ahead {
  const char* address;
  int64_t pace;
};

// A further step of one panel, for what its regular step at this place could not hold.
struct Spill {
  char weights[4 * kTileColumns];
  int64_t tap, at;
};

// What a panel's steps follow. `scales` and `totals` are as in `Scaling`, and sums begin at
// `starts`.
template <int kColumns>
struct alignas(64) Panel {
  float scales[kColumns];
  int32_t totals[kColumns], starts[kColumns];
  size_t first_spill, spills;

  char* steps() { return reinterpret_cast<char*>(this + 1); }
  const char* steps() const { return reinterpret_cast<const char*>(this + 1); }
};

// One register tile. Its sums are rows of kBlockColumns, of which only `columns` are needed.
template <class Input, int kColumns = kTileColumns>
struct Tile {
  const Input* const* rows;
  const Patch& patch;
  const Panel<kColumns>& panel;
  const Spill* spills;
  Ahead ahead;
  int32_t* sums;
  int64_t columns;
};

template <class Operand>
Operand step_inputs(const void* inputs) {
  if constexpr (std::is_same_v<Operand, Integers>)
    return load<int32_t>(inputs) - Integers{};
  else
    return {step_inputs<Integers>(inputs),
            step_inputs<Integers>(static_cast<const char*>(inputs) + 4)};
}

template <class Operand>
Operand step_weights(const char* step, int vector) {
  if constexpr (std::is_same_v<Operand, Integers>)
    return load<Integers>(step + vector * sizeof(Integers));
  else
    return {step_weights<Integers>(step, vector),
            step_weights<Integers>(step + 4 * kTileColumns, vector)};
}

// `add` may also take the place of the weights' vector in the tile.
template <auto add, class Operand>
[[gnu::always_inline]] inline void add_at(int vector, Integers& sum, Operand inputs,
                                          Operand weights) {
  if constexpr (requires { add(sum, inputs, weights, vector); })
    add(sum, inputs, weights, vector);
  else
    add(sum, inputs, weights);
}

template <class Operand, auto add, int kRows, int kVectors, class Input>
[[gnu::always_inline]] inline void take_step(Integers (&sums)[kRows][kVectors],
                                             const Input* const* rows, int64_t at,
                                             const char* step) {
  Operand columns[kVectors];
#pragma GCC unroll 4
  for (int vector = 0; vector < kVectors; ++vector)
    columns[vector] = step_weights<Operand>(step, vector);
#pragma GCC unroll 6
  for (int row = 0; row < kRows; ++row) {
    const Operand inputs = step_inputs<Operand>(rows[row] + at);
#pragma GCC unroll 4
    for (int vector = 0; vector < kVectors; ++vector)
      add_at<add>(vector, sums[row][vector], inputs, columns[vector]);
  }
}

template <int kRows, int kVectors, class Operand, auto add, auto add_spill, class Input>
[[gnu::noinline]] void multiply_vectors(const Tile<Input>& tile) {
  constexpr int kBytes = 4 * sizeof(Operand) / sizeof(Integers);
  const Patch& patch = tile.patch;
  const char* weights = tile.panel.steps();
  Ahead ahead = tile.ahead;
  Integers sums[kRows][kVectors];
  const Input* rows[kRows];
#pragma GCC unroll 6
  for (int row = 0; row < kRows; ++row) {
    rows[row] = tile.rows[row];
#pragma GCC unroll 4
    for (int vector = 0; vector < kVectors; ++vector)
      sums[row][vector] = load<Integers>(tile.panel.starts + vector * kLanes);
  }
  for (const int64_t tap : patch.taps) {
    int64_t at = tap;
    do {
      fetch(ahead.address += ahead.pace);
      take_step<Operand, add>(sums, rows, at, weights);
      weights += kBytes * kTileColumns;
    } while ((at += kBytes / sizeof(Input)) < tap + patch.run);
  }
  if constexpr (!std::is_null_pointer_v<decltype(add_spill)>)
    for (const Spill& spill : std::span(tile.spills + tile.panel.first_spill, tile.panel.spills))
      take_step<Integers, add_spill>(sums, rows, patch.taps[spill.tap] + spill.at, spill.weights);
  int32_t* target = tile.sums;
#pragma GCC unroll 6
  for (int row = 0; row < kRows; ++row)
#pragma GCC unroll 4
    for (int vector = 0; vector < kVectors; ++vector)
      store(target + row * kBlockColumns + vector * kLanes, sums[row][vector]);
}

// `add` takes each regular step's `Operand`s, and `add_spill` those of the spills.
template <int kRows, class Operand, auto add, auto add_spill = nullptr, int kVectors = kTileVectors,
          class Input>
void multiply_steps(const Tile<Input>& tile) {
  if constexpr (kVectors > 1)
    if (tile.columns <= (kVectors - 1) * kLanes)
      return multiply_steps<kRows, Operand, add, add_spill, kVectors - 1>(tile);
  multiply_vectors<kRows, kVectors, Operand, add, add_spill>(tile);
}

}  // namespace corert
