// One step through time of an RNN, GRU or LSTM.
#pragma once

#include <algorithm>
#include <limits>

#include "gates.h"
#include "tile.h"

namespace corert {

constexpr float kUnclipped = std::numeric_limits<float>::infinity();

// A lone row needs the sums of several panels at once, or each addition waits for the one before.
constexpr int kWideVectors = 8, kWideColumns = kWideVectors * kLanes;

inline void multiply_row(const float* row, const float* panels, float* product, int64_t depth) {
  Floats sums[kWideVectors] = {};
  for (int64_t step = 0; step < depth; ++step)
#pragma GCC unroll 8
    for (int vector = 0; vector < kWideVectors; ++vector)
      sums[vector] += row[step] * load(panels + panel_offset(step, vector * kLanes, depth));
#pragma GCC unroll 8
  for (int vector = 0; vector < kWideVectors; ++vector)
    store(product + vector * kLanes, sums[vector]);
}

// One direction's weights and activations, and the state of a few rows. Each gate is padded to
// whole panels. ONNX orders an LSTM's gates i, o, f, c, and a GRU's z, r, h.
struct Cells {
  int64_t width, padded, gate_count;
  float limit;
  bool coupled, reset_after;

  const Gate* activations = nullptr;
  float* weights = nullptr;
  const float* extra = nullptr;  // An LSTM's peepholes, or a GRU's recurrent bias. May be null.
  int64_t rows = 0;
  Matrix hidden{}, cell{}, gates{};

  // `projected[row]` is null for a row whose sequence is over. `turn` alternates.
  void advance(const float* const* projected, bool turn) const {
    const bool two_phases = gate_count == 3 && !reset_after;
    // A state of zeros is the usual first one, and its product is known.
    if (std::all_of(hidden.data, hidden.row(rows), [](float x) { return x == 0; }))
      std::fill(gates.data, gates.row(rows), 0.0f);
    else
      multiply(hidden, 0, gate_count - two_phases, projected, turn);
    for (int64_t row = 0; row < rows; ++row) {
      if (!projected[row]) continue;
      if (gate_count == 4) lstm(row, projected[row]);
      if (gate_count == 3) gru_gates(row, projected[row]);
      if (gate_count == 1) std::copy_n(open(row, 0, projected[row], 0), width, hidden.row(row));
    }
    if (two_phases) multiply(cell, 2, 3, projected, turn);
    for (int64_t row = 0; row < rows && gate_count == 3; ++row)
      if (projected[row]) gru_state(row, projected[row]);
  }

 private:
  // Going through the panels back and forth finds the last ones still in the cache.
  void multiply(Matrix state, int64_t first_gate, int64_t end_gate, const float* const* projected,
                bool turn) const {
    const int64_t first = first_gate * padded, end = end_gate * padded;
    int64_t step = 0;
    for (; rows == 1 && step + kWideColumns <= end - first; step += kWideColumns) {
      const int64_t column = turn ? end - kWideColumns - step : first + step;
      multiply_row(state.data, weights + column * width, gates.data + column, width);
    }
    for (; step < end - first; step += kTileColumns) {
      const int64_t column = turn ? end - kTileColumns - step : first + step;
      // The inputs' share comes from far memory. It arrives while the product is computed.
      for (int64_t row = 0; row < rows; ++row)
        for (int64_t at = column; projected[row] && at < column + kTileColumns; at += 16)
          fetch(projected[row] + at);
      const float *panel = weights + column * width,
                  *next = panel + (turn ? -kTileColumns : kTileColumns) * width;
      for (int64_t row = 0; row < rows; row += kTileRows)
        multiply_tile(state.from(row, 0), panel, gates.from(row, column), rows - row, kTileVectors,
                      width, next + row / kTileRows % 4 * width / 4 * kTileColumns);
    }
  }

  float* gate(int64_t row, int index) const { return gates.row(row) + index * padded; }

  // values += term * factor, where a null factor is one.
  void add(float* values, const float* term, const float* factor = nullptr) const {
    if (factor)
#pragma omp simd
      for (int64_t at = 0; at < width; ++at) values[at] += term[at] * factor[at];
    else
#pragma omp simd
      for (int64_t at = 0; at < width; ++at) values[at] += term[at];
  }

  float* open(int64_t row, int index, const float* projected, int activation) const {
    float* values = gate(row, index);
    add(values, projected + index * width);
    activations[activation](values, round_up(width, kLanes), limit);
    return values;
  }

  void lstm(int64_t row, const float* projected) const {
    float *memory = cell.row(row), *state = hidden.row(row);
    if (extra)
      for (int index : {0, 2}) add(gate(row, index), extra + index * width, memory);
    const float *input = open(row, 0, projected, 0), *forget = open(row, 2, projected, 0);
    float* update = open(row, 3, projected, 1);
#pragma omp simd
    for (int64_t at = 0; at < width; ++at) {
      const float kept = forget[at];
      update[at] = memory[at] =
          (coupled ? 1 - input[at] : kept) * memory[at] + input[at] * update[at];
    }
    if (extra) add(gate(row, 1), extra + width, memory);
    const float* output = open(row, 1, projected, 0);
    activations[2](update, round_up(width, kLanes), kUnclipped);
#pragma omp simd
    for (int64_t at = 0; at < width; ++at) state[at] = output[at] * update[at];
  }

  // A GRU has no cell, so `cell` holds the state after its reset.
  void gru_gates(int64_t row, const float* projected) const {
    if (extra)
      for (int index : {0, 1}) add(gate(row, index), extra + index * width);
    open(row, 0, projected, 0);
    const float *reset = open(row, 1, projected, 0), *state = hidden.row(row);
    if (!reset_after) std::transform(state, state + width, reset, cell.row(row), std::multiplies());
  }

  void gru_state(int64_t row, const float* projected) const {
    float *fresh = gate(row, 2), *state = hidden.row(row);
    if (extra) add(fresh, extra + 2 * width);
    if (reset_after) std::transform(fresh, fresh + width, gate(row, 1), fresh, std::multiplies());
    open(row, 2, projected, 1);
    const float* keep = gate(row, 0);
#pragma omp simd
    for (int64_t at = 0; at < width; ++at)
      state[at] = (1 - keep[at]) * fresh[at] + keep[at] * state[at];
  }
};

}  // namespace corert
