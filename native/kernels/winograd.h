// The transforms of Winograd's F(4x4, 3x3): a 3x3 convolution of stride 1 takes 36 multiplications
// for a tile of 16 outputs, where the direct way takes 144. Each of the 36 planes is a matrix
// product.
#pragma once

#include "epilogue.h"

namespace corert::winograd {

constexpr int kOutputs = 4, kInputs = 6, kPlanes = kInputs * kInputs;

// The polynomials are sampled at 0, +-a, +-b and infinity. These points lose about a third of the
// precision that the usual 1 and 2 do.
constexpr float kA = 0.625f, kB = 1.5f, kA2 = kA * kA, kB2 = kB * kB;

using Six = std::array<Floats, kInputs>;

inline Six transform_input(const Six& d) {
  const Floats even_a = d[4] - kB2 * d[2], odd_a = d[3] - kB2 * d[1];
  const Floats even_b = d[4] - kA2 * d[2], odd_b = d[3] - kA2 * d[1];
  return {kA2 * kB2 * d[0] - (kA2 + kB2) * d[2] + d[4],
          even_a + kA * odd_a,
          even_a - kA * odd_a,
          even_b + kB * odd_b,
          even_b - kB * odd_b,
          kA2 * kB2 * d[1] - (kA2 + kB2) * d[3] + d[5]};
}

inline std::array<Floats, kOutputs> transform_output(const Six& m) {
  const Floats sum_a = m[1] + m[2], gap_a = m[1] - m[2], sum_b = m[3] + m[4], gap_b = m[3] - m[4];
  return {m[0] + sum_a + sum_b, kA * gap_a + kB * gap_b, kA2 * sum_a + kB2 * sum_b,
          kA2 * kA * gap_a + kB2 * kB * gap_b + m[5]};
}

inline std::array<double, kInputs> transform_weights(double g0, double g1, double g2) {
  const auto at = [=](double point, double other) {
    return (g0 + point * (g1 + point * g2)) / (2 * point * point * (point * point - other * other));
  };
  return {g0 / (double{kA2} * kB2), at(kA, kB), at(-kA, kB), at(kB, kA), at(-kB, kA), g2};
}

// A 3x3 kernel's weight in each plane.
inline std::array<float, kPlanes> transform_kernel(const float* g) {
  const std::array rows = {transform_weights(g[0], g[1], g[2]), transform_weights(g[3], g[4], g[5]),
                           transform_weights(g[6], g[7], g[8])};
  std::array<float, kPlanes> planes;
  for (int column = 0; column < kInputs; ++column) {
    const auto line = transform_weights(rows[0][column], rows[1][column], rows[2][column]);
    for (int row = 0; row < kInputs; ++row) planes[row * kInputs + column] = line[row];
  }
  return planes;
}

// It has the operands of oneDNN's layers.
struct Layer {
  static constexpr int64_t kRun = 64;  // The filters that `scatter` takes at a time.
  using Pixels = float[kOutputs][kOutputs][kRun];

  Epilogue epilogue;
  int64_t channels, filters, height, width, output_height, output_width, top, left, images;
  int64_t across = divide_up(output_width, kOutputs), down = divide_up(output_height, kOutputs);
  int64_t tiles = images * across * down;

  static Layer of(const Operands& operands, const Attributes& attributes) {
    const Operand &input = operands.at(0), &weights = operands.at(1), &output = operands.at(3);
    const Dims before = attributes.integers("before");
    require(
        input.is<float>() && input.rank() == 4 && output.rank() == 4 && channels_innermost(input) &&
            input.shape[0] == output.shape[0] && input.shape[1] >= kLanes && before.size() == 2 &&
            weights.is_dense<float>({output.shape[1], input.shape[1], 3, 3}),
        "Winograd takes channels-last float32 with at least a vector of channels, and 3x3 weights");
    return {Epilogue(operands, attributes),
            input.shape[1],
            output.shape[1],
            input.shape[2],
            input.shape[3],
            output.shape[2],
            output.shape[3],
            before[0],
            before[1],
            input.shape[0]};
  }

  struct Place {
    int64_t image, y, x;
  };
  Place tile_at(int64_t index) const {
    return {index / (across * down), index / across % down * kOutputs, index % across * kOutputs};
  }

  // Planes lie an odd number of cache lines apart, so that they fall in different cache sets.
  static int64_t plane_stride(int64_t floats) { return round_up(floats, 32) + 16; }

  // A pixel of a tile's input. One in the padding is `zeros`.
  const float* pixel(const float* input, const float* zeros, Place tile, int row,
                     int column) const {
    const int64_t y = tile.y + row - top, x = tile.x + column - left;
    const bool inside = y >= 0 && y < height && x >= 0 && x < width;
    return inside ? input + ((tile.image * height + y) * width + x) * channels : zeros;
  }

  void gather(const float* input, const float* zeros, Place tile, float* planes,
              int64_t stride) const {
    const float* pixels[kInputs][kInputs];
    for (int row = 0; row < kInputs; ++row)
      for (int column = 0; column < kInputs; ++column)
        pixels[row][column] = pixel(input, zeros, tile, row, column);
    for (int64_t next = 0; next < channels; next += kLanes) {
      const int64_t channel = std::min(next, channels - kLanes);
      Six half[kInputs];
      for (int row = 0; row < kInputs; ++row) {
        Six line;
        for (int column = 0; column < kInputs; ++column)
          line[column] = load(pixels[row][column] + channel);
        half[row] = transform_input(line);
      }
      for (int column = 0; column < kInputs; ++column) {
        Six line;
        for (int row = 0; row < kInputs; ++row) line[row] = half[row][column];
        line = transform_input(line);
        for (int row = 0; row < kInputs; ++row)
          store(planes + (row * kInputs + column) * stride + channel, line[row]);
      }
    }
  }

  // `product(plane, at)` is a vector of the tile's products, from filter `first + at` on.
  // `mend(pixels, count)` may change the sums for `count` filters before the epilogue gets them.
  template <class Product, class Mend = decltype([](Pixels&, int64_t) {})>
  void scatter(const Call& call, Place tile, int64_t first, const Product& product,
               const Mend& mend = {}) const {
    alignas(64) Pixels pixels;
    const int64_t count = std::min(kRun, filters - first);
    for (int64_t at = 0; at < count; at += kLanes) {
      std::array<Floats, kOutputs> half[kInputs];
      for (int row = 0; row < kInputs; ++row) {
        Six line;
        for (int column = 0; column < kInputs; ++column)
          line[column] = product(row * kInputs + column, at);
        half[row] = transform_output(line);
      }
      for (int column = 0; column < kOutputs; ++column) {
        Six line;
        for (int row = 0; row < kInputs; ++row) line[row] = half[row][column];
        const auto results = transform_output(line);
        for (int row = 0; row < kOutputs; ++row) store(&pixels[row][column][at], results[row]);
      }
    }
    mend(pixels, count);
    for (int64_t y = tile.y; y < std::min(tile.y + kOutputs, output_height); ++y)
      epilogue.finish(call, {pixels[y - tile.y][0], kRun},
                      {(tile.image * output_height + y) * output_width + tile.x,
                       std::min<int64_t>(kOutputs, output_width - tile.x), first, count});
  }
};

}  // namespace corert::winograd
