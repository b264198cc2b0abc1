// Class probabilities from pairwise ones (Wu, Lin and Weng, 2004, their second method).
#include <algorithm>
#include <cmath>

#include "step.h"

namespace corert {
namespace {

// Minimises p'Qp by coordinate descent. Models are fitted with libsvm, which stops early, so
// this stops at the same point.
void couple_row(const float* pairs, int64_t classes, float* p, float* q, float* gradient) {
  std::fill_n(q, classes * classes, 0.0f);
  for (int64_t i = 0; i < classes; ++i) {
    for (int64_t j = i + 1; j < classes; ++j) {
      const float wins = std::clamp(*pairs++, 1e-7f, 1 - 1e-7f), loses = 1 - wins;
      q[i * classes + i] += loses * loses;
      q[j * classes + j] += wins * wins;
      q[i * classes + j] = q[j * classes + i] = -wins * loses;
    }
  }
  std::fill_n(p, classes, 1.0f / classes);
  const auto measure = [&] {
    float objective = 0;
    for (int64_t i = 0; i < classes; ++i) {
      gradient[i] = 0;
      for (int64_t j = 0; j < classes; ++j) gradient[i] += q[i * classes + j] * p[j];
      objective += p[i] * gradient[i];
    }
    return objective;
  };
  for (int round = 0; round < 100; ++round) {
    float objective = measure();
    const auto settled = [&](float value) {
      return std::abs(value - objective) < 0.005f / classes;
    };
    if (std::all_of(gradient, gradient + classes, settled)) return;
    for (int64_t i = 0; i < classes; ++i) {
      const float change = (objective - gradient[i]) / q[i * classes + i];
      p[i] += change;
      for (int64_t j = 0; j < classes; ++j) p[j] /= 1 + change;
      objective = measure();
    }
  }
}

// Operands: [rows, pairs], the probability that i beats j for each i < j; and [rows, classes].
Step couple(const Operands& operands, const Attributes&) {
  require(operands.at(1).rank() == 2, "the output must be a matrix");
  const int64_t rows = operands[1].shape[0], classes = operands[1].shape[1];
  const int64_t pairs = classes * (classes - 1) / 2;
  require(
      operands[0].is_dense<float>({rows, pairs}) && operands[1].is_dense<float>({rows, classes}),
      "each pair of classes needs a probability");
  const auto run = [=](const Call& call) {
    float* scratch = static_cast<float*>(call.scratch);
    for (int64_t row = 0; row < rows; ++row)
      couple_row(call.at<float>(0) + row * pairs, classes, call.at<float>(1) + row * classes,
                 scratch + classes, scratch);
  };
  return {run, (classes + 1) * classes * 4};
}

const Registration kCouple("couple", couple);

}  // namespace
}  // namespace corert
