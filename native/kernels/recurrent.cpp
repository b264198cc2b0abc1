// The steps through time of an RNN, GRU or LSTM. The inputs' share of each gate comes computed.
#include "cells.h"
#include "loops.h"

namespace corert {
namespace {

constexpr int64_t kMostRowsAtOnce = 8 * kTileRows;

enum Slot { kProjected, kWeights, kLengths, kHidden, kCell, kExtra, kLastHidden, kLastCell, kAll };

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
        const float* projected[kMostRowsAtOnce] = {};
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
