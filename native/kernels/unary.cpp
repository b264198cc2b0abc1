// Functions of one element. Operands: input, output.
#include <bit>
#include <cmath>

#include "functions.h"
#include "loops.h"

namespace corert {
namespace {

template <class T, class Function>
void unary_run(char* const* data, const int64_t* strides, int64_t count, float alpha, float beta) {
  const Function function;
  const T a = std::is_floating_point_v<T> ? alpha : 0, b = std::is_floating_point_v<T> ? beta : 0;
  const T* input = reinterpret_cast<T*>(data[0]);
  auto* output = reinterpret_cast<decltype(function(a, a, b))*>(data[1]);
  if (std::is_same_v<T, float> && strides[0] == 1 && strides[1] == 1) {
#pragma omp simd
    for (int64_t index = 0; index < count; ++index) output[index] = function(input[index], a, b);
  } else {
    for (int64_t index = 0; index < count; ++index)
      output[index * strides[1]] = function(input[index * strides[0]], a, b);
  }
}

using Chooser = RunKernel (*)(const Operands&);

template <class... Types, class Function>
Chooser over(Function) {
  return [](const Operands& operands) {
    return with_type<Types...>(operands[0], [&]<class T>(T zero) -> RunKernel {
      require(operands[1].is<decltype(Function()(zero, zero, zero))>(), "wrong output type");
      return unary_run<T, Function>;
    });
  };
}

template <class T>
T clip(T x, T low, T high) {
  const T raised = x < low ? low : x;
  return raised > high ? high : raised;
}

template <class T>
T softplus(T x) {
  return std::max(x, T{0}) + std::log1p(std::exp(-std::abs(x)));
}

// For functions whose scalar form in the C library is slow.
template <class Function>
RunKernel vectorised(Function) {
  return [](char* const* data, const int64_t* strides, int64_t count, float alpha, float) {
    const float* input = reinterpret_cast<float*>(data[0]);
    float* output = reinterpret_cast<float*>(data[1]);
    int64_t at = 0;
    for (; strides[0] == 1 && strides[1] == 1 && at + kLanes <= count; at += kLanes)
      store(output + at, Function()(load(input + at), alpha));
    for (; at < count; at += kLanes) {
      const int64_t used = std::min<int64_t>(kLanes, count - at);
      Floats values{};
      for (int lane = 0; lane < used; ++lane) values[lane] = input[(at + lane) * strides[0]];
      values = Function()(values, alpha);
      for (int lane = 0; lane < used; ++lane) output[(at + lane) * strides[1]] = values[lane];
    }
  };
}

// The nearest number that float16 holds. Adding a larger power of two drops the low bits.
float round_to_half(float x) {
  const float size = std::abs(x);
  const float power = std::bit_cast<float>(std::bit_cast<uint32_t>(size) & 0x7f800000);
  const float rounder = std::max(power, 0x1p-14f) * 0x1p13f;
  return std::copysign(size >= 65520 ? INFINITY : (size + rounder) - rounder, x);
}

float round_to_bfloat(float x) {
  const uint32_t bits = std::bit_cast<uint32_t>(x);
  return x != x ? x : std::bit_cast<float>((bits + 0x7fff + (bits >> 16 & 1)) & 0xffff0000);
}

#define FORMULA(result, expression)                                               \
  []<class T>(T x, [[maybe_unused]] T alpha, [[maybe_unused]] T beta) -> result { \
    return expression;                                                            \
  }
#define REAL(expression) over<float, double>(FORMULA(T, expression))
#define SIGNED(expression) over<float, double, int32_t, int64_t>(FORMULA(T, expression))
#define TEST(expression) over<float, double>(FORMULA(bool, expression))

Step unary(const Operands& operands, const Attributes& attributes) {
  static const std::map<std::string, Chooser> functions = {
      {"abs", SIGNED(x < 0 ? -x : x + 0)},
      {"neg", SIGNED(-x)},
      {"sign", SIGNED(x > 0   ? 1
                      : x < 0 ? -1
                              : x)},
      {"relu", SIGNED(x < 0 ? 0 : x)},
      {"not", over<bool>(FORMULA(T, !x))},
      {"bitwise_not", over<int32_t, int64_t, uint64_t>(FORMULA(T, ~x))},
      {"is_nan", TEST(x != x)},
      {"is_inf", TEST(std::isinf(x) && (x > 0 ? alpha : beta) != 0)},
      {"ceil", REAL(std::ceil(x))},
      {"floor", REAL(std::floor(x))},
      {"round", REAL(std::nearbyint(x))},
      {"reciprocal", REAL(1 / x)},
      {"sqrt", REAL(std::sqrt(x))},
      {"exp", REAL(std::exp(x))},
      {"log", REAL(std::log(x))},
      {"expm1", REAL(std::expm1(x))},
      {"log1p", REAL(std::log1p(x))},
      {"round_to_float16", over<float>(FORMULA(T, round_to_half(x)))},
      {"round_to_bfloat16", over<float>(FORMULA(T, round_to_bfloat(x)))},
      {"erf", REAL(std::erf(x))},
      {"sin", REAL(std::sin(x))},
      {"cos", REAL(std::cos(x))},
      {"tan", REAL(std::tan(x))},
      {"asin", REAL(std::asin(x))},
      {"acos", REAL(std::acos(x))},
      {"atan", REAL(std::atan(x))},
      {"sinh", REAL(std::sinh(x))},
      {"cosh", REAL(std::cosh(x))},
      {"tanh", REAL(std::tanh(x))},
      {"asinh", REAL(std::asinh(x))},
      {"acosh", REAL(std::acosh(x))},
      {"atanh", REAL(std::atanh(x))},
      {"linear", REAL(alpha * x + beta)},
      {"clip", REAL(clip(x, alpha, beta))},
      {"leaky_relu", REAL(x < 0 ? alpha * x : x)},
      {"thresholded_relu", REAL(x > alpha ? x : 0)},
      {"elu", REAL(x < 0 ? alpha * std::expm1(x) : x)},
      {"sigmoid", REAL(1 / (1 + std::exp(-x)))},
      {"swish", REAL(x / (1 + std::exp(-alpha * x)))},
      {"hard_sigmoid", REAL(clip<T>(alpha * x + beta, 0, 1))},
      {"hard_swish", REAL(x * clip<T>(alpha * x + beta, 0, 1))},
      {"softplus", REAL(softplus(alpha * x) / alpha)},
      {"softsign", REAL(x / (1 + std::abs(x)))},
      {"mish", REAL(x * std::tanh(softplus(x)))},
      {"gelu", REAL(x / 2 * (1 + std::erf(x * M_SQRT1_2)))},
      {"gelu_tanh",
       REAL(x / 2 * (1 + std::tanh(M_2_SQRTPI * M_SQRT1_2 * (x + 0.044715 * x * x * x))))},
  };
  const auto found = functions.find(attributes.text("function"));
  require(found != functions.end() && operands.size() == 2, "no such function of one element");
  static const std::map<std::string, RunKernel> faster = {
      {"erf", vectorised([](Floats x, float) { return lanes::erf(x); })},
      {"exp", vectorised([](Floats x, float) { return lanes::exp(x); })},
      {"softplus",
       vectorised([](Floats x, float alpha) { return lanes::softplus(alpha * x) / alpha; })},
      {"tanh", vectorised([](Floats x, float) { return lanes::tanh(x); })},
  };
  RunKernel kernel = found->second(operands);
  if (operands[0].is<float>() && faster.contains(found->first)) kernel = faster.at(found->first);
  return elementwise_step(operands, kernel, attributes.number("alpha"), attributes.number("beta"));
}

const Registration kUnary("unary", unary);

}  // namespace
}  // namespace corert
