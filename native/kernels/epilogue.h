// What follows a matrix product while its tile is still in the first-level cache: the bias and the
// chain of post-ops. It serves steps with the operands of oneDNN's layers: input, weights, bias or
// none, output, and then one for each binary post-op.
#pragma once

#include <array>

#include "step.h"
#include "tile.h"

namespace corert {

// A block of the output, which is seen as dense float32 [rows, channels].
struct Block {
  int64_t first_row, rows, first_column, columns;
};

// An integer product's sum stands for
//   (sum - row's zero * column's total) * row's scale * column's scale.
// Among 8-bit integers, a column's total is the sum of its weights.
struct RowFactors {
  float scale;
  int32_t zero;
};
struct Scaling {
  const float* scales;
  const int32_t* totals;
  const RowFactors* rows;
};

class Epilogue {
 public:
  // Checks the bias, the output and the post-ops' operands. Channels are axis 1, and innermost.
  Epilogue(const Operands& operands, const Attributes& attributes);

  // `tile` holds the block's products in rows of whole vectors. It is overwritten. If the output
  // is not float32, the results stay in the tile. With a `scaling`, the products are int32 sums.
  void finish(const Call& call, Matrix tile, const Block& block,
              const Scaling* scaling = nullptr) const;

  // Starts fetching the memory that `finish` will touch.
  void prefetch(const Call& call, const Block& block) const {
    for (const size_t operand : whole_operands_)
      for (int64_t row = block.first_row; row < block.first_row + block.rows; ++row)
        for (int64_t column = 0; column < block.columns; column += 16)
          fetch(call.at<float>(operand) + row * channels_ + block.first_column + column);
  }

  struct Stage;
  struct Pass {
    const Scaling* scaling;
    const float* bias;
    Matrix operand, from, to;
    int64_t rows, columns;
  };
  using StageKernel = void (*)(const Stage&, const Pass&);
  // One pass over the tile: an operand joins, and then an activation is applied.
  struct Stage {
    enum { kNone, kAdd, kMultiply, kSlope, kAtLeast, kAtMost } join = kNone;
    size_t operand = 0;
    bool per_channel = false;
    float weight = 1, alpha = 0, beta = 0;
    std::array<float, 3> rounding{};  // A factor, and the bounds of the whole numbers after it.
    StageKernel kernel = nullptr;
  };

 private:
  int64_t channels_;
  bool stores_;
  std::vector<Stage> stages_;
  std::vector<size_t> whole_operands_;
};

// Whether a tensor is dense with axis 1 innermost: a matrix, or channels-last.
bool channels_innermost(const Operand& operand);

}  // namespace corert
