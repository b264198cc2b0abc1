// Steps that move elements: copy with conversion, select, and columns into rows.
#include <limits>

#include "loops.h"
#include "simd.h"

namespace corert {
namespace {

template <class Function>
auto with_any_type(const Operand& operand, Function function) {
  return with_type<float, double, int8_t, int16_t, int32_t, int64_t, uint8_t, uint16_t, uint32_t,
                   uint64_t, bool>(operand, function);
}

// Calls `function` with an unsigned integer as wide as the operand's elements.
template <class Function>
auto with_width(Operand operand, Function function) {
  operand.kind = 'u';
  return with_type<uint8_t, uint16_t, uint32_t, uint64_t>(operand, function);
}

template <class To, class From>
To convert(From value) {
  if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To> &&
                !std::is_same_v<To, bool>) {
    // A float that no integer holds is undefined behaviour to convert.
    if (std::is_same_v<To, uint64_t> && value >= 0 && value < 0x1p64) return static_cast<To>(value);
    const bool fits = value >= -0x1p63 && value < 0x1p63;
    return fits ? static_cast<To>(static_cast<int64_t>(value)) : std::numeric_limits<To>::min();
  } else {
    return static_cast<To>(value);
  }
}

template <class From, class To>
void convert_run(char* const* data, const int64_t* strides, int64_t count, float, float) {
  const From* from = reinterpret_cast<From*>(data[0]);
  To* to = reinterpret_cast<To*>(data[1]);
  const int64_t from_stride = strides[0], to_stride = strides[1];
  if constexpr (std::is_same_v<From, To>) {
    if (from_stride == 1 && to_stride == 1) return void(std::copy_n(from, count, to));
    if (from_stride == 0 && to_stride == 1) return void(std::fill_n(to, count, From{*from}));
  }
  for (int64_t index = 0; index < count; ++index)
    to[index * to_stride] = convert<To>(from[index * from_stride]);
}

RunKernel converter(const Operand& from, const Operand& to) {
  if (from.same_type(to))
    return with_width(from, []<class T>(T) -> RunKernel { return convert_run<T, T>; });
  return with_any_type(from, [&]<class From>(From) {
    return with_any_type(to, []<class To>(To) -> RunKernel { return convert_run<From, To>; });
  });
}

// Operands: input, output.
Step copy(const Operands& operands, const Attributes&) {
  require(operands.size() == 2, "copy takes one input");
  return elementwise_step(operands, converter(operands[0], operands[1]));
}

template <class T>
void where_run(char* const* data, const int64_t* strides, int64_t count, float, float) {
  const T *chosen = reinterpret_cast<T*>(data[1]), *other = reinterpret_cast<T*>(data[2]);
  T* output = reinterpret_cast<T*>(data[3]);
  for (int64_t index = 0; index < count; ++index)
    output[index * strides[3]] =
        data[0][index * strides[0]] ? chosen[index * strides[1]] : other[index * strides[2]];
}

// Operands: condition, value if true, value if false, output.
Step where(const Operands& operands, const Attributes&) {
  require(operands.size() == 4 && operands[0].is<bool>() && operands[1].same_type(operands[3]) &&
              operands[2].same_type(operands[3]),
          "where takes a boolean and two values of one type");
  return elementwise_step(
      operands, with_width(operands[3], []<class T>(T) -> RunKernel { return where_run<T>; }));
}

// Operands: one vector for each column, of any type, and then the [rows, columns] output.
Step stack_columns(const Operands& operands, const Attributes&) {
  const size_t columns = operands.size() - 1;
  const Operand& output = operands.at(columns);
  require(output.rank() == 2 && output.dense() && output.shape[1] == static_cast<int64_t>(columns),
          "the output needs a column for each input");
  const int64_t rows = output.shape[0];
  bool all_floats = output.is<float>();
  std::vector<RunKernel> converters;
  for (size_t column = 0; column < columns; ++column) {
    require(operands[column].shape == Dims{rows}, "the columns differ in length");
    all_floats = all_floats && operands[column].is_dense<float>({rows});
    converters.push_back(converter(operands[column], output));
  }
  if (all_floats)
    return {[=](const Call& call) {
      transpose([&](int64_t column) { return call.at<const float>(column); }, columns, rows,
                call.at<float>(columns), columns);
    }};
  return {[=](const Call& call) {
    for (size_t column = 0; column < columns; ++column) {
      char* data[] = {call.at<char>(column), call.at<char>(columns) + column * output.item_bytes};
      const int64_t strides[] = {operands[column].strides[0], static_cast<int64_t>(columns)};
      converters[column](data, strides, rows, 0, 0);
    }
  }};
}

const Registration kCopy("copy", copy);
const Registration kWhere("where", where);
const Registration kStackColumns("stack_columns", stack_columns);

}  // namespace
}  // namespace corert
