// Looks up slices by indices that come from data.
#include <cstring>

#include "step.h"

namespace corert {
namespace {

// Operands: data [outer, axes..., inner], int64 indices [outer, picks, axes], and the output
// [outer, picks, inner]. Only `inner` must be dense, and the indices may repeat along `outer`.
Step gather(const Operands& operands, const Attributes&) {
  const Operand &data = operands.at(0), &indices = operands.at(1), &output = operands.at(2);
  require(data.rank() >= 2 && data.dense(data.rank() - 1), "the slices must be dense");
  const int64_t outer = data.shape[0], inner = data.shape.back(), axes = data.rank() - 2;
  require(indices.is<int64_t>() && indices.rank() == 3 && indices.dense(1) &&
              indices.shape[0] == outer && indices.shape[2] == axes,
          "the indices must be int64, one for each axis");
  const int64_t picks = indices.shape[1], slice_bytes = inner * data.item_bytes;
  require(output.same_type(data) && output.dense() && output.shape == Dims{outer, picks, inner},
          "the output must be [outer, picks, inner]");
  return {[=](const Call& call) {
    char* target = call.at<char>(2);
    for (int64_t block = 0; block < outer; ++block) {
      const int64_t* index = call.at<int64_t>(1) + block * indices.strides[0];
      for (int64_t pick = 0; pick < picks; ++pick, target += slice_bytes) {
        int64_t offset = block * data.strides[0];
        for (int64_t axis = 1; axis <= axes; ++axis)
          offset += checked_index(*index++, data.shape[axis]) * data.strides[axis];
        const char* source = call.at<char>(0) + offset * data.item_bytes;
        if (slice_bytes == 4)
          std::memcpy(target, source, 4);
        else
          std::memcpy(target, source, slice_bytes);
      }
    }
  }};
}

const Registration kGather("gather", gather);

}  // namespace
}  // namespace corert
