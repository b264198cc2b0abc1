// Floats to 8-bit levels and back, on a given grid or on one that is measured from the data.
#include <cmath>

#include "integer_levels.h"
#include "loops.h"

namespace corert {
namespace {

void quantize_run(const float* source, uint8_t* target, int64_t count, const Grid grid) {
  each_vector(count, [=](int64_t at, auto lanes) {
    store_levels(target + at, grid.level(load_up_to(source + at, lanes) / grid.scale), lanes);
  });
}

// Operands: float32 input and 8-bit output, dense and of one shape.
Step quantize(const Operands& operands, const Attributes& attributes) {
  const Operand& output = operands.at(1);
  require(operands[0].is_dense<float>(output.shape) && holds_bytes(output) && output.dense(),
          "it takes float32 and gives 8-bit integers");
  const Grid grid = Grid::of(attributes.numbers("grid"));
  return {[=](const Call& call) {
    parallel_for(output.size(), 1, [&](int64_t begin, int64_t end, int) {
      quantize_run(call.at<float>(0) + begin, call.at<uint8_t>(1) + begin, end - begin, grid);
    });
  }};
}

// Operands: 8-bit input and float32 output, dense and of one shape.
Step dequantize(const Operands& operands, const Attributes& attributes) {
  const Operand& input = operands.at(0);
  require(operands.at(1).is_dense<float>(input.shape) && holds_bytes(input) && input.dense(),
          "it takes 8-bit integers and gives float32");
  const Grid grid = Grid::of(attributes.numbers("grid"));
  const int32_t flip = input.is<int8_t>() ? 128 : 0;
  return {[=](const Call& call) {
    parallel_for(input.size(), 1, [&](int64_t begin, int64_t end, int) {
      const uint8_t* source = call.at<uint8_t>(0) + begin;
      float* target = call.at<float>(1) + begin;
      each_vector(end - begin, [=](int64_t at, auto lanes) {
        const Floats x = (load_levels(source + at, lanes, flip) - (grid.zero + flip)) * grid.scale;
        store_up_to(target + at, x, lanes);
      });
    });
  }};
}

// The uint8 grid that spans the values and zero. Its scale is NaN if a value is not finite.
Grid spanning(const float* values, int64_t count) {
  Floats above{}, below{};
  Integers unordered{};
  each_vector(count, [&](int64_t at, auto lanes) {
    const Floats x = load_up_to(values + at, lanes);
    above = maximum(x, above);
    below = maximum(-x, below);
    unordered |= x != x;
  });
  const float span = maximum_of(above) + maximum_of(below);
  if (!std::isfinite(span) || sum_of(__builtin_convertvector(unordered, Floats)) != 0) return {NAN};
  const float scale = span / 255 > 0 ? span / 255 : 1;
  return {scale, std::nearbyint(std::min(maximum_of(below) / scale, 255.0f))};
}

// Operands: float32 [rows, width], int64 offsets or none, and the outputs: a scale and a zero point
// for each row, and the levels. Rows between two offsets share a grid, and so do those after the
// last. With no offsets each row has its own.
Step dynamic_quantize(const Operands& operands, const Attributes&) {
  const Operand &input = operands.at(0), &offsets = operands.at(1);
  require(input.is<float>() && input.rank() == 2 && input.dense(), "it takes float32");
  const int64_t rows = input.shape[0], width = input.shape[1];
  require(operands.at(2).is_dense<float>({rows}) && operands.at(3).is_dense<uint8_t>({rows}) &&
              operands.at(4).is_dense<uint8_t>(input.shape) &&
              (!offsets.present() || offsets.is_dense<int64_t>({offsets.size()})),
          "the outputs do not fit the input");
  return {[=](const Call& call) {
    const int64_t* bounds = call.at<int64_t>(1);
    int64_t groups = bounds ? offsets.size() : rows;
    if (bounds) {
      require(groups > 0 && bounds[0] == 0 && std::is_sorted(bounds, bounds + groups) &&
                  bounds[groups - 1] <= rows,
              "the offsets must rise from 0 to at most the number of rows");
      while (groups > 1 && bounds[groups - 2] == bounds[groups - 1]) --groups;
    }
    parallel_for(groups, input.size() / groups, [&](int64_t begin, int64_t end, int) {
      for (int64_t group = begin; group < end; ++group) {
        const int64_t first = bounds ? bounds[group] : group,
                      count = !bounds ? 1 : (group + 1 < groups ? bounds[group + 1] : rows) - first;
        const float* values = call.at<float>(0) + first * width;
        const Grid grid = spanning(values, count * width);
        std::fill_n(call.at<float>(2) + first, count, grid.scale);
        std::fill_n(call.at<uint8_t>(3) + first, count, static_cast<uint8_t>(grid.zero));
        quantize_run(values, call.at<uint8_t>(4) + first * width, count * width, grid);
      }
    });
  }};
}

const Registration kQuantize("quantize", quantize), kDequantize("dequantize", dequantize),
    kDynamicQuantize("dynamic_quantize", dynamic_quantize);

}  // namespace
}  // namespace corert
