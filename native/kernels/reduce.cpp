// Reductions along the middle axis of a dense [outer, count, inner] tensor.
#include <limits>

#include "loops.h"
#include "simd.h"

namespace corert {
namespace {

template <class T, class Combine>
void reduce_block(const T* input, int64_t count, int64_t inner, T* output, T start,
                  Combine combine) {
  if (inner > 1) {
    std::fill_n(output, inner, start);
    for (int64_t item = 0; item < count; ++item)
#pragma omp simd
      for (int64_t index = 0; index < inner; ++index)
        output[index] = combine(output[index], input[item * inner + index]);
    return;
  }
  constexpr int kWays = 2 * kLanes;
  T result = start;
  int64_t item = 0;
  if (count >= 2 * kWays) {
    T partial[kWays];
    std::fill_n(partial, kWays, start);
    for (; item + kWays <= count; item += kWays)
#pragma omp simd
      for (int way = 0; way < kWays; ++way) partial[way] = combine(partial[way], input[item + way]);
    for (T part : partial) result = combine(result, part);
  }
  for (; item < count; ++item) result = combine(result, input[item]);
  *output = result;
}

template <class T, class Combine>
Step reduce_step(const Operands& operands, bool mean, T start, Combine combine) {
  const Operand &input = operands[0], &offsets = operands[1];
  const int64_t count = input.shape[1], inner = input.shape[2];
  const bool segmented = offsets.present();
  const int64_t outer = segmented ? offsets.size() - 1 : input.shape[0];
  require(!segmented || (input.shape[0] == 1 && offsets.is_dense<int64_t>({outer + 1})),
          "segments need int64 offsets into one block");
  require(operands[2].is_dense<T>({outer, inner}), "the output must be [outer, inner]");
  return {[=](const Call& call) {
    const int64_t* bounds = call.at<int64_t>(1);
    if (segmented)
      require(
          bounds[0] >= 0 && bounds[outer] <= count && std::is_sorted(bounds, bounds + outer + 1),
          "the offsets must ascend within the input");
    if (inner == 0) return;
    parallel_for(outer, count * inner, [&](int64_t begin, int64_t end, int) {
      for (int64_t block = begin; block < end; ++block) {
        const int64_t first = segmented ? bounds[block] : block * count;
        const int64_t length = segmented ? bounds[block + 1] - first : count;
        T* output = call.at<T>(2) + block * inner;
        reduce_block(call.at<const T>(0) + first * inner, length, inner, output, start, combine);
        if (mean && (length > 0 || std::is_floating_point_v<T>))
          for (int64_t index = 0; index < inner; ++index) output[index] /= static_cast<T>(length);
      }
    });
  }};
}

// Operands: input, offsets or none, output. Offsets cut the middle axis into segments.
Step reduce(const Operands& operands, const Attributes& attributes) {
  require(operands.size() == 3 && operands[0].rank() == 3 && operands[0].dense(),
          "reduce takes a dense [outer, count, inner] tensor");
  const std::string& kind = attributes.text("kind");
  return with_type<float, double, int64_t, uint64_t>(operands[0], [&]<class T>(T) {
    using Limits = std::numeric_limits<T>;
    if (kind == "max")
      return reduce_step<T>(operands, false,
                            Limits::has_infinity ? -Limits::infinity() : Limits::lowest(),
                            [](T a, T b) { return a > b || a != a ? a : b; });
    if (kind == "min")
      return reduce_step<T>(operands, false,
                            Limits::has_infinity ? Limits::infinity() : Limits::max(),
                            [](T a, T b) { return a < b || a != a ? a : b; });
    if (kind == "prod") return reduce_step<T>(operands, false, 1, std::multiplies<T>());
    require(kind == "sum" || kind == "mean", "no such reduction");
    return reduce_step<T>(operands, kind == "mean", 0, std::plus<T>());
  });
}

// Operands: input, int64 output. Gives the place of the largest or the smallest element.
Step arg_reduce(const Operands& operands, const Attributes& attributes) {
  const Operand& input = operands.at(0);
  require(input.rank() == 3 && input.dense() && input.shape[1] > 0, "the axis must not be empty");
  const int64_t outer = input.shape[0], count = input.shape[1], inner = input.shape[2];
  require(operands.at(1).is_dense<int64_t>({outer, inner}), "the output must be [outer, inner]");
  const bool largest = attributes.text("kind") == "max", last = attributes.integer("last");
  return with_type<float, double, int64_t, uint64_t>(input, [&]<class T>(T) -> Step {
    return {[=](const Call& call) {
      for (int64_t line = 0; line < outer * inner; ++line) {
        const T* values = call.at<T>(0) + line / inner * count * inner + line % inner;
        int64_t best = 0;
        for (int64_t item = 1; item < count; ++item) {
          const T value = values[item * inner], held = values[best * inner];
          if ((largest ? value > held : value < held) || (last && value == held)) best = item;
        }
        call.at<int64_t>(1)[line] = best;
      }
    }};
  });
}

// Operands: input, output, both [outer, count, inner]. Only `inner` must be dense.
Step cumulative_sum(const Operands& operands, const Attributes& attributes) {
  const Operand &input = operands.at(0), &output = operands.at(1);
  require(input.rank() == 3 && input.shape == output.shape && input.same_type(output) &&
              input.dense(2) && output.dense(2),
          "a running sum keeps its shape and type");
  const bool exclusive = attributes.integer("exclusive");
  return with_type<float, double, int64_t, uint64_t>(input, [&]<class T>(T) -> Step {
    return {[=](const Call& call) {
      const int64_t inner = input.shape[2], back = output.strides[1];
      for (int64_t block = 0; block < input.shape[0]; ++block)
        for (int64_t item = 0; item < input.shape[1]; ++item) {
          const int64_t added = exclusive && item ? item - 1 : item;
          const T* from = call.at<T>(0) + block * input.strides[0] + added * input.strides[1];
          T* to = call.at<T>(1) + block * output.strides[0] + item * back;
          for (int64_t at = 0; at < inner; ++at)
            to[at] = item ? to[at - back] + from[at] : exclusive ? 0 : from[at];
        }
    }};
  });
}

const Registration kReduce("reduce", reduce);
const Registration kArgReduce("arg_reduce", arg_reduce);
const Registration kCumulativeSum("cumulative_sum", cumulative_sum);

}  // namespace
}  // namespace corert
