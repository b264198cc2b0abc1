// A dense layer on our own tile. It has the operands of oneDNN's layers.
#include "epilogue.h"
#include "loops.h"

namespace corert {
namespace {

// What may stay in the second-level cache beside the memory that streams through it. Cores
// with wider vectors have more of it.
constexpr int64_t kCachedFloats = 6 * kLanes << 10;
constexpr int64_t kStripRows =
    4 * kTileRows;  // The epilogue's cost per call is shared among these.

Step gemm(const Operands& operands, const Attributes& attributes) {
  const Epilogue epilogue(operands, attributes);
  const Operand &input = operands[0], &weights = operands[1], &output = operands[3];
  require(input.is<float>() && channels_innermost(input) && weights.is<float>() &&
              weights.shape == Dims{output.shape[1], input.shape[1]} && weights.size() > 0 &&
              input.size() / input.shape[1] == output.size() / output.shape[1],
          "the input, the weights and the output do not fit each other");
  const int64_t width = weights.shape[0], depth = weights.shape[1], rows = input.size() / depth;

  // Small weights stay in the cache while rows stream by. Otherwise a block of rows stays.
  const int64_t most_rows = weights.size() <= kCachedFloats
                                ? kStripRows
                                : std::max<int64_t>(kCachedFloats / depth, 8 * kTileRows);
  const int64_t block_rows = round_up(divide_up(rows, divide_up(rows, most_rows)), kTileRows);
  const int64_t panels = divide_up(width, kTileColumns);

  const auto run = [=](const Call& call) {
    const Matrix left{call.at<float>(0), depth};
    const auto share = [&](int64_t begin, int64_t end, int) {
      alignas(64) float products[kStripRows * kTileColumns];
      const Matrix strip{products, kTileColumns};
      for (int64_t task = begin; task < end; ++task) {
        const int64_t first = task / panels * block_rows, last = std::min(first + block_rows, rows),
                      column = task % panels * kTileColumns,
                      columns = std::min<int64_t>(kTileColumns, width - column);
        const float* panel = call.at<float>(1) + column * depth;
        for (int64_t start = first; start < last; start += kStripRows) {
          const int64_t stop = std::min(start + kStripRows, last);
          for (int64_t row = start; row < stop; row += kTileRows) {
            epilogue.prefetch(call,
                              {row, std::min<int64_t>(kTileRows, stop - row), column, columns});
            multiply_tile(left.from(row, 0), panel, strip.from(row - start, 0), stop - row,
                          divide_up(columns, kLanes), depth,
                          next_quarter(panel, depth, row - first));
          }
          epilogue.finish(call, strip, {start, stop - start, column, columns});
        }
      }
    };
    parallel_for(divide_up(rows, block_rows) * panels, block_rows * depth, share);
  };
  const auto pack = [=](const void* given, void* packed) {
    for (int64_t first = 0; first < width; first += kTileColumns)
      for (int64_t step = 0; step < depth; ++step)
        for (int64_t column = first; column < std::min(first + kTileColumns, width); ++column)
          static_cast<float*>(packed)[panel_offset(step, column, depth)] =
              static_cast<const float*>(
                  given)[column * weights.strides[0] + step * weights.strides[1]];
  };
  return {run,
          0,
          "",
          {"panels " + std::to_string(kTileColumns), panels * kTileColumns * depth * 4, pack}};
}

const Registration kGemm("gemm", gemm);

}  // namespace
}  // namespace corert
