// Stops a plan where a rewrite holds only for values up to some size.
#include <cmath>

#include "step.h"

namespace corert {
namespace {

// Operand: a dense float32 vector. NaN is over any limit.
Step limit(const Operands& operands, const Attributes& attributes) {
  const int64_t count = operands.at(0).size();
  require(operands[0].is_dense<float>({count}), "expected a dense float32 vector");
  const float largest = attributes.number("largest");
  return {[=](const Call& call) {
    const float* values = call.at<float>(0);
    int over = 0;
#pragma omp simd reduction(| : over)
    for (int64_t at = 0; at < count; ++at) over |= !(std::abs(values[at]) <= largest);
    if (over) throw std::overflow_error("a value is too large for the rewritten graph");
  }};
}

const Registration kLimit("limit", limit);

}  // namespace
}  // namespace corert
