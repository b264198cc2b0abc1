// Functions of two elements. Operands: left, right, output, all of one shape.
#include <cmath>

#include "loops.h"

namespace corert {
namespace {

template <class T, class Function>
void binary_run(char* const* data, const int64_t* strides, int64_t count, float, float) {
  const Function function;
  const T *left = reinterpret_cast<T*>(data[0]), *right = reinterpret_cast<T*>(data[1]);
  auto* output = reinterpret_cast<decltype(function(T{}, T{}))*>(data[2]);
  if (std::is_same_v<T, float> && strides[2] == 1) {
    const auto vectorised = [&](auto left_stride, auto right_stride) {
#pragma omp simd
      for (int64_t index = 0; index < count; ++index)
        output[index] = function(left[index * left_stride], right[index * right_stride]);
    };
    const std::integral_constant<int, 0> repeated;
    const std::integral_constant<int, 1> dense;
    if (strides[0] == 1 && strides[1] == 1) return vectorised(dense, dense);
    if (strides[0] == 1 && strides[1] == 0) return vectorised(dense, repeated);
    if (strides[0] == 0 && strides[1] == 1) return vectorised(repeated, dense);
  }
  for (int64_t index = 0; index < count; ++index)
    output[index * strides[2]] = function(left[index * strides[0]], right[index * strides[1]]);
}

using Chooser = RunKernel (*)(const Operands&);

template <class... Types, class Function>
Chooser over(Function) {
  return [](const Operands& operands) {
    return with_type<Types...>(operands[0], [&]<class T>(T zero) -> RunKernel {
      require(operands[1].is<T>() && operands[2].is<decltype(Function()(zero, zero))>(),
              "the element types differ");
      return binary_run<T, Function>;
    });
  };
}

// The processor traps on an integer division by 0, and on the lowest integer over -1.
template <class T>
T divide(T a, T b) {
  if constexpr (std::is_integral_v<T>) {
    if (b == 0) return 0;
    if (std::is_signed_v<T> && b == T(-1)) return -a;
  }
  return a / b;
}

template <class T>
T truncated_remainder(T a, T b) {
  if constexpr (std::is_integral_v<T>)
    return b == 0 ? 0 : a - divide(a, b) * b;
  else
    return std::fmod(a, b);
}

template <class T>
T floored_remainder(T a, T b) {
  const T rest = truncated_remainder(a, b);
  if constexpr (std::is_floating_point_v<T>) {
    if (rest == 0) return std::copysign(rest, b);
  }
  return rest != 0 && (rest > 0) != (b > 0) ? rest + b : rest;
}

template <class T>
T power(T base, T exponent) {
  if constexpr (std::is_floating_point_v<T>) {
    return std::pow(base, exponent);
  } else {
    if (exponent <= 0)
      return exponent == 0 || base == 1 ? 1 : base != T(-1) ? 0 : exponent % 2 ? -1 : 1;
    T result = 1;
    for (; exponent > 0; exponent /= 2, base *= base)
      if (exponent % 2) result *= base;
    return result;
  }
}

template <class T>
bool shifts_out(T bits) {
  return static_cast<uint64_t>(bits) >= sizeof(T) * 8;
}

#define FORMULA(result, expression) []<class T>(T a, T b) -> result { return expression; }
#define NUMBERS(expression) over<float, double, int32_t, int64_t, uint64_t>(FORMULA(T, expression))
#define INTEGERS(expression) over<int32_t, int64_t, uint64_t>(FORMULA(T, expression))
#define BITS(expression) over<bool, int32_t, int64_t, uint64_t>(FORMULA(T, expression))
#define TEST(expression) \
  over<float, double, int32_t, int64_t, uint64_t, bool>(FORMULA(bool, expression))

Step binary(const Operands& operands, const Attributes& attributes) {
  static const std::map<std::string, Chooser> functions = {
      {"add", NUMBERS(a + b)},
      {"sub", NUMBERS(a - b)},
      {"mul", NUMBERS(a * b)},
      {"div", NUMBERS(divide(a, b))},
      {"pow", NUMBERS(power(a, b))},
      {"mod", NUMBERS(floored_remainder(a, b))},
      {"fmod", NUMBERS(truncated_remainder(a, b))},
      {"max", NUMBERS(a > b || a != a ? a : b)},
      {"min", NUMBERS(a < b || a != a ? a : b)},
      {"prelu", NUMBERS(a >= T{} ? a : a * b)},
      {"and", BITS(a & b)},
      {"or", BITS(a | b)},
      {"xor", BITS(a ^ b)},
      {"shift_left", INTEGERS(shifts_out(b) ? 0 : a << b)},
      {"shift_right", INTEGERS(shifts_out(b) ? a >> (sizeof(T) * 8 - 1) >> 1 : a >> b)},
      {"equal", TEST(a == b)},
      {"less", TEST(a < b)},
      {"less_equal", TEST(a <= b)},
      {"greater", TEST(a > b)},
      {"greater_equal", TEST(a >= b)},
  };
  const auto found = functions.find(attributes.text("function"));
  require(found != functions.end() && operands.size() == 3, "no such function of two elements");
  return elementwise_step(operands, found->second(operands));
}

const Registration kBinary("binary", binary);

}  // namespace
}  // namespace corert
