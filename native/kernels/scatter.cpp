// Steps that turn indices into places, and write to places that come from data.
#include <algorithm>
#include <cstring>
#include <numeric>
#include <utility>

#include "step.h"

namespace corert {
namespace {

// Steps through the positions of a shape in row-major order.
void advance(Dims& position, const Dims& shape) {
  for (size_t axis = shape.size(); axis-- > 0 && ++position[axis] == shape[axis];)
    position[axis] = 0;
}

// Operands: int64 indices along `axis`, and an output of their shape. Gives the row-major place of
// each indexed element in a tensor of shape `data`.
Step element_places(const Operands& operands, const Attributes& attributes) {
  const Dims shape = attributes.integers("data"), picked = operands.at(0).shape;
  const size_t along = attributes.integer("axis");
  require(operands[0].is_dense<int64_t>(picked) && operands.at(1).is_dense<int64_t>(picked) &&
              picked.size() == shape.size() && along < shape.size(),
          "the indices must be int64, of the data's rank");
  Dims strides(shape.size(), 1), lines = picked;
  for (size_t axis = shape.size() - 1; axis > 0; --axis)
    strides[axis - 1] = strides[axis] * shape[axis];
  const int64_t count = operands[0].size(), width = std::exchange(lines.back(), 1),
                jump = std::exchange(strides[along], 0);
  return {[=](const Call& call) {
    const int64_t size = shape[along], step = strides.back(), leap = jump, end = width;
    Dims line(lines.size());
    for (int64_t first = 0; first < count; first += width, advance(line, lines)) {
      const int64_t start =
          std::inner_product(line.begin(), line.end(), strides.begin(), int64_t{0});
      const int64_t* indices = call.at<int64_t>(0) + first;
      int64_t* places = call.at<int64_t>(1) + first;
      for (int64_t at = 0; at < end; ++at) {
        const bool plain = static_cast<uint64_t>(indices[at]) < static_cast<uint64_t>(size);
        places[at] =
            start + at * step + (plain ? indices[at] : checked_index(indices[at], size)) * leap;
      }
    }
  }};
}

using Combine = void (*)(const void* update, void* target, int64_t bytes);

template <class T, class Function>
Combine combining(Function) {
  return [](const void* update, void* target, int64_t bytes) {
    T* held = static_cast<T*>(target);
    for (size_t at = 0; at < bytes / sizeof(T); ++at)
      held[at] = Function()(held[at], static_cast<const T*>(update)[at]);
  };
}

Combine combination(const std::string& reduction, const Operand& data) {
  if (reduction == "none")
    return [](const void* from, void* to, int64_t bytes) { std::memcpy(to, from, bytes); };
  return with_type<float, double, int64_t, uint64_t>(data, [&]<class T>(T) {
    if (reduction == "add") return combining<T>(std::plus<T>());
    if (reduction == "mul") return combining<T>(std::multiplies<T>());
    if (reduction == "max") return combining<T>([](T a, T b) { return a > b || a != a ? a : b; });
    require(reduction == "min", "no such reduction");
    return combining<T>([](T a, T b) { return a < b || a != a ? a : b; });
  });
}

// Operands: int64 indices [picks, axes], updates [picks, inner], and the data [axes..., inner],
// which is changed in place. Updates apply in their order.
Step scatter(const Operands& operands, const Attributes& attributes) {
  const Operand &indices = operands.at(0), &updates = operands.at(1), &data = operands.at(2);
  require(data.rank() >= 1 && data.dense() && indices.rank() == 2, "the data must be dense");
  const int64_t picks = indices.shape[0], axes = data.rank() - 1, inner = data.shape.back();
  require(indices.is_dense<int64_t>({picks, axes}) && updates.same_type(data) && updates.dense() &&
              updates.shape == Dims{picks, inner},
          "each index needs one slice of the data's type");
  const Combine combine = combination(attributes.text("reduction"), data);
  const int64_t bytes = inner * data.item_bytes;
  return {[=](const Call& call) {
    const int64_t* index = call.at<int64_t>(0);
    for (int64_t pick = 0; pick < picks; ++pick) {
      int64_t place = 0;
      for (int64_t axis = 0; axis < axes; ++axis)
        place = place * data.shape[axis] + checked_index(*index++, data.shape[axis]);
      combine(call.at<char>(1) + pick * bytes, call.at<char>(2) + place * bytes, bytes);
    }
  }};
}

// Operands: a boolean tensor, and int64 [its rank, how many of it are true].
Step non_zero(const Operands& operands, const Attributes&) {
  const Operand &input = operands.at(0), &output = operands.at(1);
  const int64_t rank = input.rank(), room = output.shape.at(1), size = input.size();
  require(input.is_dense<bool>(input.shape) && output.is_dense<int64_t>({rank, room}),
          "expected booleans, and room for their positions");
  return {[=](const Call& call) {
    Dims position(rank);
    int64_t found = 0;
    for (int64_t item = 0; item < size && found < room; ++item, advance(position, input.shape)) {
      if (!call.at<char>(0)[item]) continue;
      for (int64_t axis = 0; axis < rank; ++axis)
        call.at<int64_t>(1)[axis * room + found] = position[axis];
      ++found;
    }
  }};
}

const Registration kElementPlaces("element_places", element_places);
const Registration kScatter("scatter", scatter);
const Registration kNonZero("non_zero", non_zero);

}  // namespace
}  // namespace corert
