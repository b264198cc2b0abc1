// The steps through time of an RNN, GRU or LSTM. The inputs' share of each gate comes computed.
#include <limits>

#include "gates.h"
#include "loops.h"
#include "tile.h"

namespace corert {
namespace {

constexpr int64_t kMostRowsAtOnce = 8 * kTileRows;
constexpr float kUnclipped = std::numeric_limits<float>::infinity();

enum Slot { kProjected, kWeights, kLengths, kHidden, kCell, kExtra, kLastHidden, kLastCell, kAll };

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
    multiply(hidden, 0, gate_count - two_phases, turn);
    for (int64_t row = 0; row < rows; ++row) {
      if (!projected[row]) continue;
      if (gate_count == 4) lstm(row, projected[row]);
      if (gate_count == 3) gru_gates(row, projected[row]);
      if (gate_count == 1) std::copy_n(open(row, 0, projected[row], 0), width, hidden.row(row));
    }
    if (two_phases) multiply(cell, 2, 3, turn);
    for (int64_t row = 0; row < rows && gate_count == 3; ++row)
      if (projected[row]) gru_state(row, projected[row]);
  }

 private:
  // Going through the panels back and forth finds the last ones still in the cache.
  void multiply(Matrix state, int64_t first_gate, int64_t end_gate, bool turn) const {
    const int64_t first = first_gate * padded, end = end_gate * padded;
    for (int64_t step = 0; step < end - first; step += kTileColumns) {
      const int64_t column = turn ? end - kTileColumns - step : first + step;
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

// From [blocks, width, width] to panels that each hold kTileColumns of a block's rows.
void pack_weights(const float* weights, int64_t blocks, int64_t width, float* packed) {
  const int64_t padded = round_up(width, kTileColumns);
  std::fill_n(packed, blocks * padded * width, 0.0f);
  for (int64_t block = 0; block < blocks; ++block)
    for (int64_t first = 0; first < width; first += kTileColumns)
      transpose([&](int64_t row) { return weights + (block * width + first + row) * width; },
                std::min<int64_t>(kTileColumns, width - first), width,
                packed + (block * padded + first) * width, kTileColumns);
}

// Operands, as `Slot` orders them: [steps, batch, directions, gates * width]; the recurrent weights
// [directions, gates * width, width]; int64 [batch]; two first states; [directions, 3 * width]; two
// last states; and [steps, batch, directions, width]. A state is [directions, batch, width]. The
// four after the weights are optional.
Step recurrent(const Operands& operands, const Attributes& attributes) {
  const Dims all = operands.at(kAll).shape;
  require(all.size() == 4, "the output must be [steps, batch, directions, width]");
  const int64_t steps = all[0], batch = all[1], directions = all[2], width = all[3],
                gates = attributes.integer("gates"), padded = round_up(width, kTileColumns);
  const auto fits = [&](Slot slot, const Dims& shape) {
    return operands[slot].is_dense<float>(shape) ||
           (!operands[slot].present() && slot >= kHidden && slot <= kExtra);
  };
  require(fits(kProjected, {steps, batch, directions, gates * width}) && fits(kAll, all) &&
              fits(kWeights, {directions, gates * width, width}) &&
              fits(kExtra, {directions, 3 * width}) && batch * directions * width > 0,
          "the weights must be float32, and fit the directions and the hidden size");
  for (Slot slot : {kHidden, kCell, kLastHidden, kLastCell})
    require(fits(slot, {directions, batch, width}),
            "a state must be float32 [directions, batch, hidden size]");
  require(!operands[kLengths].present() || operands[kLengths].is_dense<int64_t>({batch}),
          "each row needs one length");

  const auto names = attributes.texts("activations");
  const auto alphas = attributes.numbers("alphas"), betas = attributes.numbers("betas");
  const int64_t kinds = std::max<int64_t>(gates - 1, 1);
  require((gates == 1 || gates == 3 || gates == 4) && std::ssize(names) == directions * kinds,
          "the activations do not fit the directions");
  std::vector<Gate> activations;
  for (size_t index = 0; index < names.size(); ++index)
    activations.emplace_back(names[index], alphas.at(index), betas.at(index));
  const Cells blank{width,
                    padded,
                    gates,
                    static_cast<float>(attributes.number("clip")),
                    attributes.integer("coupled") != 0,
                    attributes.integer("reset_after") != 0};
  const bool reversed = attributes.integer("reversed"), packed = attributes.integer("pack");

  const int64_t threads = omp_get_max_threads(), weight_floats = gates * padded * width,
                share = std::min(kMostRowsAtOnce, divide_up(batch, divide_up(threads, directions))),
                shares = divide_up(batch, share), state_floats = share * padded * (2 + gates);
  const auto run = [=](const Call& call) {
    const int64_t* lengths = call.at<int64_t>(kLengths);
    for (int64_t row = 0; lengths && row < batch; ++row)
      if (lengths[row] < 0 || lengths[row] > steps)
        throw std::out_of_range("the length " + std::to_string(lengths[row]) +
                                " is outside a sequence of " + std::to_string(steps));
    float *scratch = static_cast<float*>(call.scratch), *weights = call.at<float>(kWeights);
    if (!packed) {
      weights = scratch + threads * state_floats;
      pack_weights(call.at<float>(kWeights), directions * gates, width, weights);
    }
    const auto run_rows = [&](int64_t direction, int64_t first, float* memory) {
      Cells cells = blank;
      cells.activations = &activations[direction * kinds];
      cells.weights = weights + direction * weight_floats;
      if (call.data[kExtra]) cells.extra = call.at<float>(kExtra) + direction * 3 * width;
      cells.rows = std::min(share, batch - first);
      cells.hidden = {memory, padded};
      cells.cell = {memory + share * padded, padded};
      cells.gates = {memory + 2 * share * padded, gates * padded};
      const auto state = [&](Slot slot, int64_t row) {
        return call.at<float>(slot) + (direction * batch + first + row) * width;
      };
      const auto length = [&](int64_t row) { return lengths ? lengths[first + row] : steps; };
      std::fill_n(memory, state_floats, 0.0f);
      int64_t longest = 0;
      for (int64_t row = 0; row < cells.rows; ++row) {
        longest = std::max(longest, length(row));
        if (length(row) == 0) continue;  // Its last state is zero, as in ONNX Runtime.
        if (call.data[kHidden]) std::copy_n(state(kHidden, row), width, cells.hidden.row(row));
        if (call.data[kCell]) std::copy_n(state(kCell, row), width, cells.cell.row(row));
      }
      for (int64_t step = 0; step < steps; ++step) {
        const float* projected[kMostRowsAtOnce];
        int64_t places[kMostRowsAtOnce];
        for (int64_t row = 0; row < cells.rows; ++row) {
          const bool active = step < length(row);
          const int64_t time = active && (reversed || direction) ? length(row) - 1 - step : step;
          places[row] = ((time * batch + first + row) * directions + direction) * width;
          projected[row] = active ? call.at<float>(kProjected) + places[row] * gates : nullptr;
        }
        if (step < longest) cells.advance(projected, step % 2);
        for (int64_t row = 0; row < cells.rows; ++row) {
          float* output = call.at<float>(kAll) + places[row];
          projected[row] ? std::copy_n(cells.hidden.row(row), width, output)
                         : std::fill_n(output, width, 0.0f);
        }
      }
      for (int64_t row = 0; row < cells.rows; ++row) {
        std::copy_n(cells.hidden.row(row), width, state(kLastHidden, row));
        std::copy_n(cells.cell.row(row), width, state(kLastCell, row));
      }
    };
    parallel_for(directions * shares, steps * share * weight_floats / kLanes,
                 [&](int64_t begin, int64_t end, int thread) {
                   for (int64_t item = begin; item < end; ++item)
                     run_rows(item / shares, item % shares * share,
                              scratch + thread * state_floats);
                 });
  };
  Step step{run, 4 * (threads * state_floats + (packed ? 0 : directions * weight_floats))};
  if (packed)
    step.packing = {"recurrent " + std::to_string(kTileColumns), 4 * directions * weight_floats,
                    [=](const void* weights, void* target) {
                      pack_weights(static_cast<const float*>(weights), directions * gates, width,
                                   static_cast<float*>(target));
                    }};
  return step;
}

const Registration kRecurrent("recurrent", recurrent);

}  // namespace
}  // namespace corert
