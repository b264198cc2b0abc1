#include "epilogue.h"

#include <algorithm>
#include <cmath>

#include "functions.h"

namespace corert {
namespace {

constexpr size_t kBias = 2, kOutput = 3;
using Stage = Epilogue::Stage;
using Pass = Epilogue::Pass;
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
  const Floats size = minimum(magnitude(x), splat(6));
  Floats power = size * 2.76638631e-05f - 0.000720493056f;
  for (const float term :
       {0.00791633115f, -0.053151089f, -0.458969844f, -1.1511367f, -0.999999352f})
    power = power * size + term;
  // Unlike a maximum, this form of ReLU makes NaN of minus infinity, as GELU's definition does.
  return 0.5f * x + 0.5f * magnitude(x) - size * power_of_two(power);
}

// `kVectors` of columns from `first` on, each with `lanes` of them.
template <int kVectors, bool kSums, class Result>
void run_columns(const Pass& given, int64_t first, auto lanes, const Result result) {
  const Pass pass = given;
  Floats biases[kVectors], scales[kVectors];
  Integers totals[kVectors];
  for (int vector = 0; vector < kVectors; ++vector) {
    const int64_t column = first + vector * kLanes;
    biases[vector] = pass.bias ? load_up_to(pass.bias + column, lanes) : -Floats{};
    if (kSums) scales[vector] = load(pass.scaling->scales + column);
    if (kSums) totals[vector] = load<Integers>(pass.scaling->totals + column);
  }
  const RowFactors* factors = kSums ? pass.scaling->rows : nullptr;
  for (int64_t row = 0; row < pass.rows; ++row) {
    Floats results[kVectors];
#pragma GCC unroll 4
    for (int vector = 0; vector < kVectors; ++vector) {
      const int64_t column = first + vector * kLanes;
      Floats x = load(pass.from.row(row) + column);
      if constexpr (kSums) {
        const Integers sums = reinterpret_cast<Integers>(x) - totals[vector] * factors[row].zero;
        x = __builtin_convertvector(sums, Floats) * (scales[vector] * factors[row].scale);
      }
      results[vector] = result(x + biases[vector],
                               [=] { return load_up_to(pass.operand.row(row) + column, lanes); });
    }
#pragma GCC unroll 4
    for (int vector = 0; vector < kVectors; ++vector)
      store_up_to(pass.to.row(row) + first + vector * kLanes, results[vector], lanes);
  }
}

template <bool kSums, class Result>
void run_pass(const Pass& pass, const Result& result) {
  constexpr std::integral_constant<int64_t, kLanes> kWhole;
  int64_t first = 0;
  for (; first + kTileColumns <= pass.columns; first += kTileColumns)
    run_columns<kTileVectors, kSums>(pass, first, kWhole, result);
  each_vector(pass.columns - first, [&](int64_t rest, auto lanes) {
    run_columns<1, kSums>(pass, first + rest, lanes, result);
  });
}

// The usual joins get loops of their own, without a branch.
template <class Activation, bool kRounds = false>
[[gnu::flatten]] void run_stage(const Stage& given, const Pass& pass) {
  const Stage stage = given;
  const auto run = [&](auto joined) {
    const auto result = [=](Floats x, auto operand) {
      x = joined(x, operand);
      if (kRounds)
        x = clip(x * stage.rounding[0], stage.rounding[1], stage.rounding[2]) + kRounder - kRounder;
      return Activation()(x, stage.alpha, stage.beta);
    };
    pass.scaling ? run_pass<true>(pass, result) : run_pass<false>(pass, result);
  };
  if (stage.join == Stage::kNone) return run([](Floats x, auto) { return x; });
  if (stage.join == Stage::kAdd)
    return run([=](Floats x, auto operand) { return x + operand() * stage.weight; });
  run([join = stage.join](Floats x, auto operand) {
    const Floats other = operand();
    return join == Stage::kMultiply  ? x * other
           : join == Stage::kSlope   ? (x < 0 ? x * other : x)
           : join == Stage::kAtLeast ? maximum(other, x)
                                     : minimum(other, x);
  });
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

void Epilogue::finish(const Call& call, Matrix tile, const Block& block,
                      const Scaling* scaling) const {
  const auto part_of = [&](size_t operand, bool per_channel) {
    return Matrix{call.at<float>(operand), per_channel ? 0 : channels_}.from(block.first_row,
                                                                             block.first_column);
  };
  const float* bias = call.data[kBias] ? call.at<float>(kBias) + block.first_column : nullptr;
  for (const Stage& stage : stages_) {
    const Matrix operand =
        stage.join == Stage::kNone ? Matrix{} : part_of(stage.operand, stage.per_channel);
    stage.kernel(stage, {scaling, bias, operand, tile,
                         stores_ && &stage == &stages_.back() ? part_of(kOutput, false) : tile,
                         block.rows, block.columns});
    scaling = nullptr, bias = nullptr;
  }
}

}  // namespace corert
