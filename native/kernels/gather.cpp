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
  if (axes == 1 && slice_bytes == 4)
    return {[=](const Call& call) {
      const int64_t size = data.shape[1], stride = data.strides[1] * data.item_bytes, count = picks;
      for (int64_t block = 0; block < outer; ++block) {
        const int64_t* index = call.at<int64_t>(1) + block * indices.strides[0];
        const char* source = call.at<char>(0) + block * data.strides[0] * data.item_bytes;
        char* target = call.at<char>(2) + block * count * 4;
        for (int64_t pick = 0; pick < count; ++pick) {
          const int64_t at = index[pick];
          const bool plain = static_cast<uint64_t>(at) < static_cast<uint64_t>(size);
          std::memcpy(target + pick * 4, source + (plain ? at : checked_index(at, size)) * stride,
                      4);
        }
      }
    }};
  return {[=](const Call& call) {
    char* target = call.at<char>(2);
    for (int64_t block = 0; block < outer; ++block) {
      const int64_t* index = call.at<int64_t>(1) + block * indices.strides[0];
      for (int64_t pick = 0; pick < picks; ++pick, target += slice_bytes) {
        int64_t offset = block * data.strides[0];
        for (int64_t axis = 1; axis <= axes; ++axis)
          offset += checked_index(*index++, data.shape[axis]) * data.strides[axis];
        const char* source = call.at<char>(0) + offset * data.item_bytes;
        std::memcpy(target, source, slice_bytes);
      }
    }
  }};
}

const Registration kGather("gather", gather);

}  // namespace
}  // namespace corert
