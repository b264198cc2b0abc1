#include "epilogue.h"

#include <algorithm>
#include <cmath>

#include "functions.h"

namespace corert {
namespace {

constexpr size_t kBias = 2, kOutput = 3;
using Stage = Epilogue::Stage;
using lanes::clip, lanes::magnitude, lanes::sigmoid;

// Comparisons are written so that NaN passes through.
Floats relu(Floats x) { return maximum(Floats{}, x); }

// Halves go to the even neighbour. From 2^23 on, every float is whole.
Floats nearest_whole(Floats x) {
  const Floats rounder = x < 0 ? splat(-0x1p23f) : splat(0x1p23f);
  return maximum(x, -x) < 0x1p23f ? x + rounder - rounder : x;
}

// relu(x) - |x| * tail(|x|). The logarithm of the normal distribution's tail is nearly a parabola,
// so a minimax polynomial gives the result to 2e-7 with one exponential and no division.
Floats gelu(Floats x) {
  Floats size = magnitude(x);
  size = size < 6 ? size : splat(6);
  Floats power = size * 2.76638631e-05f - 0.000720493056f;
  for (const float term :
       {0.00791633115f, -0.053151089f, -0.458969844f, -1.1511367f, -0.999999352f})
    power = power * size + term;
  return relu(x) - size * power_of_two(power);
}

template <class Activation, bool kRounds = false>
[[gnu::flatten]] void run_stage(const Stage& stage, const float* bias, Matrix operand, Matrix from,
                                Matrix to, int64_t rows, int64_t columns) {
  const auto join = stage.join;
  const float weight = stage.weight, alpha = stage.alpha, beta = stage.beta;
  const auto rounding = stage.rounding;
  const auto result = [=](int64_t row, int64_t column, auto read) {
    Floats x = load(from.row(row) + column);
    if (bias) x += read(bias + column);
    if (join != Stage::kNone) {
      const Floats other = read(operand.row(row) + column);
      x = join == Stage::kAdd        ? x + other * weight
          : join == Stage::kMultiply ? x * other
          : join == Stage::kSlope    ? (x < 0 ? x * other : x)
          : join == Stage::kAtLeast  ? maximum(other, x)
                                     : (other < x ? other : x);
    }
    if (kRounds) x = clip(x * rounding[0], rounding[1], rounding[2]) + 0x1.8p23f - 0x1.8p23f;
    return Activation()(x, alpha, beta);
  };
  const int64_t paired = columns / (2 * kLanes) * (2 * kLanes);
  const auto whole = [](const float* at) { return load(at); };
  for (int64_t column = 0; column < paired; column += 2 * kLanes)
    for (int64_t row = 0; row < rows; ++row) {
      const Floats first = result(row, column, whole), second = result(row, column + kLanes, whole);
      store(to.row(row) + column, first);
      store(to.row(row) + column + kLanes, second);
    }
  for (int64_t column = paired; column < columns; column += kLanes) {
    const int64_t count = columns - column;
    for (int64_t row = 0; row < rows; ++row)
      if (count >= kLanes)
        store(to.row(row) + column, result(row, column, whole));
      else
        store_first(to.row(row) + column,
                    result(row, column, [=](const float* at) { return load_first(at, count); }),
                    count);
  }
}

// Whether the post-ops from `first` on are a quantize and a dequantize, which one pass can do.
bool is_round_trip(const std::vector<std::string>& names, const std::vector<double>& alphas,
                   const std::vector<double>& betas, size_t first) {
  const auto is_level = [](double bound) {
    return std::abs(bound) < 1e6 && bound == std::rint(bound);
  };
  return first + 3 < names.size() && names[first] == "linear" && betas.at(first) == 0 &&
         names[first + 1] == "round" && names[first + 2] == "clip" &&
         names[first + 3] == "linear" && is_level(alphas.at(first + 2)) &&
         is_level(betas.at(first + 2));
}

#define ACTIVATION(expression)                                                                 \
  run_stage<decltype([](Floats x, [[maybe_unused]] float alpha, [[maybe_unused]] float beta) { \
    return expression;                                                                         \
  })>

const std::map<std::string, Epilogue::StageKernel> kActivations = {
    {"", ACTIVATION(x)},
    {"relu", ACTIVATION(relu(x))},
    {"round", ACTIVATION(nearest_whole(x))},
    {"leaky_relu", ACTIVATION(x < 0 ? x * alpha : x)},
    {"linear", ACTIVATION(x * alpha + beta)},
    {"clip", ACTIVATION(clip(x, alpha, beta))},
    {"hard_sigmoid", ACTIVATION(clip(x * alpha + beta, 0, 1))},
    {"hard_swish", ACTIVATION(x * clip(x * alpha + beta, 0, 1))},
    {"sigmoid", ACTIVATION(sigmoid(x))},
    {"swish", ACTIVATION(x * sigmoid(x * alpha))},
    {"gelu", ACTIVATION(gelu(x))},
    {"gelu_tanh", ACTIVATION(x * sigmoid(x * (x * x * 0.0713548163f + 1.59576912f)))},
};

}  // namespace

bool channels_innermost(const Operand& operand) {
  if (operand.rank() < 2) return false;
  Operand moved = operand;
  std::rotate(moved.shape.begin() + 1, moved.shape.begin() + 2, moved.shape.end());
  std::rotate(moved.strides.begin() + 1, moved.strides.begin() + 2, moved.strides.end());
  return moved.dense();
}

Epilogue::Epilogue(const Operands& operands, const Attributes& attributes)
    : stages_(1), whole_operands_{kOutput} {
  const Operand& output = operands.at(kOutput);
  require(channels_innermost(output), "the output must be channels-last");
  stores_ = output.is<float>();
  channels_ = output.shape[1];
  require(!operands[kBias].present() || operands[kBias].is_dense<float>({channels_}),
          "the bias needs one value for each channel");
  const auto names = attributes.texts("post");
  const auto alphas = attributes.numbers("alphas"), betas = attributes.numbers("betas");
  size_t next = kOutput + 1;
  for (size_t index = 0; index < names.size(); ++index) {
    const std::string& name = names[index];
    const auto activation = kActivations.find(name);
    const bool joins = activation == kActivations.end();
    if (stages_.back().kernel || (joins && stages_.back().join != Stage::kNone))
      stages_.emplace_back();
    Stage& stage = stages_.back();
    if (!joins) {
      stage.kernel = activation->second;
      if (is_round_trip(names, alphas, betas, index)) {
        stage.rounding = {float(alphas[index]), float(alphas[index + 2]), float(betas[index + 2])};
        stage.kernel =
            run_stage<decltype([](Floats x, float a, float b) { return x * a + b; }), true>;
        index += 3;
      }
      stage.alpha = alphas.at(index);
      stage.beta = betas.at(index);
      continue;
    }
    static const std::map<std::string, decltype(stage.join)> kJoins = {
        {"sum", Stage::kAdd},     {"add", Stage::kAdd},     {"mul", Stage::kMultiply},
        {"prelu", Stage::kSlope}, {"max", Stage::kAtLeast}, {"min", Stage::kAtMost}};
    require(kJoins.contains(name), "no such post-op");
    stage.join = kJoins.at(name);
    stage.weight = alphas.at(index);
    stage.operand = name == "sum" ? kOutput : next++;
    const Operand& other = operands.at(stage.operand);
    stage.per_channel = other.shape != output.shape;
    require(other.is<float>() && channels_innermost(other) && other.shape[1] == channels_ &&
                (!stage.per_channel || other.size() == channels_),
            "a post-op needs a value for each channel, or for each output");
    if (!stage.per_channel && stage.operand != kOutput) whole_operands_.push_back(stage.operand);
  }
  for (Stage& stage : stages_)
    if (!stage.kernel) stage.kernel = kActivations.at("");
}

void Epilogue::finish(const Call& call, Matrix tile, const Block& block) const {
  const auto part_of = [&](size_t operand, bool per_channel) {
    return Matrix{call.at<float>(operand), per_channel ? 0 : channels_}.from(block.first_row,
                                                                             block.first_column);
  };
  const float* bias = call.data[kBias] ? call.at<float>(kBias) + block.first_column : nullptr;
  for (const Stage& stage : stages_) {
    const Matrix operand =
        stage.join == Stage::kNone ? Matrix{} : part_of(stage.operand, stage.per_channel);
    stage.kernel(stage, bias, operand, tile,
                 stores_ && &stage == &stages_.back() ? part_of(kOutput, false) : tile, block.rows,
                 block.columns);
    bias = nullptr;
  }
}

}  // namespace corert
