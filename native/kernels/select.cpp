// Steps that choose by score: the top k, and non-maximum suppression.
#include <algorithm>
#include <limits>
#include <numeric>

#include "step.h"

namespace corert {
namespace {

// A strict order in which NaN is the largest. Sorting with `>` alone would run out of bounds.
template <class T>
bool above(T a, T b) {
  return a > b || (a != a && b == b);
}

// Operands: input [rows, count], and int64 [rows, k]. Of equal values the first comes first.
Step top_k(const Operands& operands, const Attributes& attributes) {
  const Operand &input = operands.at(0), &output = operands.at(1);
  require(input.rank() == 2 && input.dense() && output.rank() == 2, "expected dense rows");
  const int64_t rows = input.shape[0], count = input.shape[1], k = output.shape[1];
  require(k <= count && output.is_dense<int64_t>({rows, k}), "k is larger than the axis");
  const bool largest = attributes.integer("largest");
  return with_type<float, double, int64_t, uint64_t>(input, [&]<class T>(T) -> Step {
    return {[=](const Call& call) {
              int64_t* order = static_cast<int64_t*>(call.scratch);
              for (int64_t row = 0; row < rows; ++row) {
                const T* values = call.at<T>(0) + row * count;
                std::iota(order, order + count, 0);
                std::partial_sort(order, order + k, order + count, [&](int64_t a, int64_t b) {
                  if (above(values[b], values[a])) return !largest;
                  return above(values[a], values[b]) ? largest : a < b;
                });
                std::copy_n(order, k, call.at<int64_t>(1) + row * k);
              }
            },
            count * 8};
  });
}

struct Box {
  float low[2], high[2];

  Box(const float* given, bool centered) {
    for (int axis = 0; axis < 2; ++axis) {
      const float first = given[axis], second = given[axis + 2];
      low[axis] = centered ? first - second / 2 : std::min(first, second);
      high[axis] = centered ? first + second / 2 : std::max(first, second);
    }
  }
  float area() const { return (high[0] - low[0]) * (high[1] - low[1]); }
  bool overlaps(const Box& other, float threshold) const {
    float shared = 1;
    for (int axis = 0; axis < 2; ++axis) {
      const float side =
          std::min(high[axis], other.high[axis]) - std::max(low[axis], other.low[axis]);
      if (!(side > 0)) return false;
      shared *= side;
    }
    return shared / (area() + other.area() - shared) > threshold;
  }
};

// Operands: boxes [batch, boxes, 4], scores [batch, classes, boxes], the overlap threshold, the
// score threshold or none, the int64 [1] count of chosen boxes, and int64 [batch, classes, most, 3]
// that starts with their (batch, class, box).
Step suppress(const Operands& operands, const Attributes& attributes) {
  const Operand &scores = operands.at(1), &chosen = operands.at(5);
  require(scores.rank() == 3 && chosen.rank() == 4, "the scores must be [batch, classes, boxes]");
  const int64_t batch = scores.shape[0], classes = scores.shape[1], count = scores.shape[2],
                most = chosen.shape[2], room = chosen.size();
  require(operands[0].is_dense<float>({batch, count, 4}) && scores.is_dense<float>(scores.shape),
          "expected float32 boxes [batch, boxes, 4] and scores [batch, classes, boxes]");
  const bool centered = attributes.integer("centered"), filtered = operands[3].present();
  require(operands[2].is_dense<float>({1}) && (!filtered || operands[3].is_dense<float>({1})),
          "a threshold is one float32");
  require(operands[4].is_dense<int64_t>({1}) && chosen.is_dense<int64_t>({batch, classes, most, 3}),
          "no room for the chosen boxes");
  return {[=](const Call& call) {
    const float threshold = *call.at<float>(2);
    int64_t *first = call.at<int64_t>(5), *next = first;
    std::fill_n(first, room, 0);
    std::vector<int64_t> order;
    std::vector<Box> kept;
    for (int64_t line = 0; line < batch * classes && most > 0; ++line) {
      const float* score = call.at<float>(1) + line * count;
      order.clear();
      kept.clear();
      for (int64_t box = 0; box < count; ++box)
        if (!filtered || score[box] > *call.at<float>(3)) order.push_back(box);
      std::stable_sort(order.begin(), order.end(),
                       [&](int64_t a, int64_t b) { return above(score[a], score[b]); });
      for (int64_t index : order) {
        const Box box(call.at<float>(0) + (line / classes * count + index) * 4, centered);
        if (std::any_of(kept.begin(), kept.end(),
                        [&](const Box& other) { return box.overlaps(other, threshold); }))
          continue;
        kept.push_back(box);
        for (int64_t number : {line / classes, line % classes, index}) *next++ = number;
        if (static_cast<int64_t>(kept.size()) == most) break;
      }
    }
    *call.at<int64_t>(4) = (next - first) / 3;
  }};
}

const Registration kTopK("top_k", top_k);
const Registration kSuppress("suppress", suppress);

}  // namespace
}  // namespace corert
