// A register tile of a matrix product. Large dense layers use it, and so do attention, Winograd and
// recurrent cells, whose sizes change from call to call: oneDNN is fast only on fixed ones.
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

// `ahead`, if given, is memory to start fetching: a quarter as much as `right` holds.
//
// The sums fill the registers. GCC spills some if it inlines this function or unrolls its loop.
template <int kRows, int kVectors>
[[gnu::noinline]] void multiply_fixed_tile(Matrix left, const float* right, Matrix product,
                                           int64_t depth, const float* ahead) {
  Floats sums[kRows][kVectors] = {};
  if (!ahead) ahead = right;
#pragma GCC unroll 1
  for (int64_t step = 0; step < depth; ++step, right += kTileColumns) {
    fetch(ahead + step * (kTileColumns / 4));
    Floats columns[kVectors];
#pragma GCC unroll 4
    for (int vector = 0; vector < kVectors; ++vector)
      columns[vector] = load(right + vector * kLanes);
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

// product = left * right, for the first kTileRows of `rows` and kTileVectors of `vectors`. `right`
// is a panel: `depth` rows of kTileColumns.
template <int kRows = kTileRows, int kVectors = kTileVectors>
void multiply_tile(Matrix left, const float* right, Matrix product, int64_t rows, int64_t vectors,
                   int64_t depth, const float* ahead = nullptr) {
  if constexpr (kRows > 1) {
    if (rows < kRows)
      return multiply_tile<kRows - 1, kVectors>(left, right, product, rows, vectors, depth, ahead);
  }
  if constexpr (kVectors > 1) {
    if (vectors < kVectors)
      return multiply_tile<kRows, kVectors - 1>(left, right, product, rows, vectors, depth, ahead);
  }
  multiply_fixed_tile<kRows, kVectors>(left, right, product, depth, ahead);
}

// While the first four tiles of rows use a panel, each fetches a quarter of the next one.
inline const float* next_quarter(const float* panel, int64_t depth, int64_t row) {
  const int64_t tile = row / kTileRows;
  return tile < 4 ? panel + (depth + tile * depth / 4) * kTileColumns : nullptr;
}

// product = left * right, where `right` is panels one after another. `columns` is a whole number of
// vectors.
inline void multiply_panels(Matrix left, const float* right, Matrix product, int64_t rows,
                            int64_t columns, int64_t depth) {
  for (int64_t column = 0; column < columns; column += kTileColumns) {
    const float* panel = right + column * depth;
    for (int64_t row = 0; row < rows; row += kTileRows)
      multiply_tile(left.from(row, 0), panel, product.from(row, column), rows - row,
                    (columns - column) / kLanes, depth, next_quarter(panel, depth, row));
  }
}

// Where element (step, column) of a matrix lies once it is stored as panels.
inline int64_t panel_offset(int64_t step, int64_t column, int64_t depth) {
  return (column / kTileColumns * depth + step) * kTileColumns + column % kTileColumns;
}

}  // namespace corert
