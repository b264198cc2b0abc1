// A register tile of a matrix product, for the small products inside attention and Winograd
// convolution. Their sizes change from call to call, and oneDNN is fast only on fixed ones.
#pragma once

#include "simd.h"

namespace corert {

constexpr int kTileRows = 6;
constexpr int kTileVectors = kLanes == 16 ? 4 : 2;
constexpr int kTileColumns = kTileVectors * kLanes;

struct Matrix {
  float* data;
  int64_t stride;

  float* row(int64_t index) const { return data + index * stride; }
  Matrix from(int64_t first_row, int64_t first_column) const {
    return {row(first_row) + first_column, stride};
  }
};

template <int kRows, int kVectors>
void multiply_fixed_tile(Matrix left, Matrix right, Matrix product, int64_t depth) {
  Floats sums[kRows][kVectors] = {};
#pragma GCC unroll 4
  for (int64_t step = 0; step < depth; ++step) {
    Floats columns[kVectors];
#pragma GCC unroll 4
    for (int vector = 0; vector < kVectors; ++vector)
      columns[vector] = load(right.row(step) + vector * kLanes);
#pragma GCC unroll 6
    for (int row = 0; row < kRows; ++row) {
      const Floats factor = splat(left.row(row)[step]);
#pragma GCC unroll 4
      for (int vector = 0; vector < kVectors; ++vector)
        sums[row][vector] += factor * columns[vector];
    }
  }
#pragma GCC unroll 6
  for (int row = 0; row < kRows; ++row)
#pragma GCC unroll 4
    for (int vector = 0; vector < kVectors; ++vector)
      store(product.row(row) + vector * kLanes, sums[row][vector]);
}

// product = left * right, for 1 to kTileRows rows and 1 to kTileVectors vectors of columns.
template <int kRows = kTileRows, int kVectors = kTileVectors>
void multiply_tile(Matrix left, Matrix right, Matrix product, int64_t rows, int64_t vectors,
                   int64_t depth) {
  if constexpr (kRows > 1) {
    if (rows < kRows)
      return multiply_tile<kRows - 1, kVectors>(left, right, product, rows, vectors, depth);
  }
  if constexpr (kVectors > 1) {
    if (vectors < kVectors)
      return multiply_tile<kRows, kVectors - 1>(left, right, product, rows, vectors, depth);
  }
  multiply_fixed_tile<kRows, kVectors>(left, right, product, depth);
}

// product = left * right. `right` is stored in panels of kTileColumns columns, each `depth` rows
// long. `columns` is a whole number of vectors.
inline void multiply_panels(Matrix left, float* right, Matrix product, int64_t rows,
                            int64_t columns, int64_t depth) {
  for (int64_t column = 0; column < columns; column += kTileColumns)
    for (int64_t row = 0; row < rows; row += kTileRows)
      multiply_tile(left.from(row, 0), {right + column * depth, kTileColumns},
                    product.from(row, column), rows - row, (columns - column) / kLanes, depth);
}

}  // namespace corert
