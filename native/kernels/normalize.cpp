// Softmax and layer normalisation, along the last axis of [rows, width].
#include <cmath>
#include <tuple>

#include "loops.h"
#include "softmax.h"

namespace corert {
namespace {

void require_rows(const Operand& input, const Operand& output) {
  require(input.is<float>() && input.rank() == 2 && input.dense(1) &&
              output.is_dense<float>(input.shape),
          "expected float32 [rows, width] with dense rows");
}

// Operands: input, output.
Step softmax(const Operands& operands, const Attributes& attributes) {
  require_rows(operands.at(0), operands.at(1));
  const int64_t rows = operands[0].shape[0], width = operands[0].shape[1],
                stride = operands[0].strides[0], padded = round_up(width, kLanes);
  const bool logarithm = attributes.integer("logarithm");
  return {[=](const Call& call) {
            parallel_for(rows, 8 * width, [&](int64_t begin, int64_t end, int thread) {
              float* work = static_cast<float*>(call.scratch) + thread * padded;
              for (int64_t row = begin; row < end; ++row) {
                const float* input = call.at<float>(0) + row * stride;
                float* output = call.at<float>(1) + row * width;
                std::fill(std::copy_n(input, width, work), work + padded, kMinusInfinity);
                const float largest = largest_of(work, padded),
                            sum = exponentiate(work, padded, largest);
                if (logarithm) {
                  // Keeping the largest term's 1 out of the sum saves the small ones.
                  float others = 0, ties = -1;
#pragma omp simd reduction(+ : others, ties)
                  for (int64_t at = 0; at < width; ++at) {
                    others += work[at] == 1 ? 0 : work[at];
                    ties += work[at] == 1;
                  }
                  const float shift = std::log1p(others + ties);
                  for (int64_t at = 0; at < width; ++at) output[at] = input[at] - largest - shift;
                } else {
                  for (int64_t at = 0; at < width; ++at) output[at] = work[at] / sum;
                }
              }
            });
          },
          omp_get_max_threads() * padded * 4};
}

// The mean of term(x) over a row. `term` takes vectors and floats.
template <class Term>
float mean_of(const float* row, int64_t width, Term term) {
  Floats partial[4] = {};
  int64_t at = 0;
  for (; at + 4 * kLanes <= width; at += 4 * kLanes)
    for (int way = 0; way < 4; ++way) partial[way] += term(load(row + at + way * kLanes));
  for (; at + kLanes <= width; at += kLanes) partial[0] += term(load(row + at));
  float sum = sum_of((partial[0] + partial[1]) + (partial[2] + partial[3]));
  for (; at < width; ++at) sum += term(row[at]);
  return sum / width;
}

// The mean, or zero without `center`, and the mean square of what is left.
std::pair<float, float> moments(const float* row, int64_t width, bool center) {
  const float mean = center ? mean_of(row, width, [](auto x) { return x; }) : 0;
  const float variance = mean_of(row, width, [=](auto x) { return (x - mean) * (x - mean); });
  if (std::isfinite(variance) && mean * mean <= 1024 * variance) return {mean, variance};
  // A sum has overflowed, or the mean is so large that its last bits count.
  const double rounded =
      center ? static_cast<float>(std::accumulate(row, row + width, 0.0) / width) : 0;
  double squares = 0;
  for (int64_t at = 0; at < width; ++at) squares += (row[at] - rounded) * (row[at] - rounded);
  return {static_cast<float>(rounded), static_cast<float>(squares / width)};
}

// Operands: input, scale [width], shift [width], output. Without `center` it is RMS normalisation.
Step layer_norm(const Operands& operands, const Attributes& attributes) {
  require_rows(operands.at(0), operands.at(3));
  const int64_t rows = operands[0].shape[0], width = operands[0].shape[1],
                stride = operands[0].strides[0];
  require(operands[1].is_dense<float>({width}) && operands[2].is_dense<float>({width}),
          "scale and shift need one value for each column");
  const float epsilon = attributes.number("epsilon");
  const bool center = attributes.integer("center");
  return {[=](const Call& call) {
    const float *scale = call.at<float>(1), *shift = call.at<float>(2);
    parallel_for(rows, 3 * width, [&](int64_t begin, int64_t end, int) {
      for (int64_t row = begin; row < end; ++row) {
        const float* input = call.at<float>(0) + row * stride;
        float* output = call.at<float>(3) + row * width;
        float mean, variance;
        std::tie(mean, variance) = moments(input, width, center);
        const float factor = 1 / std::sqrt(variance + epsilon);
#pragma omp simd
        for (int64_t at = 0; at < width; ++at)
          output[at] = (input[at] - mean) * factor * scale[at] + shift[at];
      }
    });
  }};
}

const Registration kSoftmax("softmax", softmax);
const Registration kLayerNorm("layer_norm", layer_norm);

}  // namespace
}  // namespace corert
