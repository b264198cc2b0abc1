// The activations of a recurrent layer's gates.
#pragma once

#include "functions.h"
#include "step.h"

namespace corert {

class Gate {
 public:
  // `name` is one of ONNX's, in lower case.
  Gate(const std::string& name, float alpha, float beta) : alpha_(alpha), beta_(beta) {
    using namespace lanes;
    static const std::map<std::string, Apply> functions = {
        {"sigmoid", each([](Floats x, float, float) { return sigmoid(x); })},
        {"tanh", each([](Floats x, float, float) { return tanh(x); })},
        {"relu", each([](Floats x, float, float) { return x < 0 ? Floats{} : x; })},
        {"affine", each([](Floats x, float a, float b) { return a * x + b; })},
        {"leakyrelu", each([](Floats x, float a, float) { return x < 0 ? a * x : x; })},
        {"thresholdedrelu", each([](Floats x, float a, float) { return x > a ? x : Floats{}; })},
        {"scaledtanh", each([](Floats x, float a, float b) { return a * tanh(b * x); })},
        {"hardsigmoid", each([](Floats x, float a, float b) { return clip(a * x + b, 0, 1); })},
        {"elu",
         each([](Floats x, float a, float) { return x < 0 ? a * (exponential(x) - 1) : x; })},
        {"softsign", each([](Floats x, float, float) { return x / (1 + magnitude(x)); })},
        {"softplus", each([](Floats x, float, float) { return softplus(x); })}};
    const auto found = functions.find(name);
    require(found != functions.end(), "no such activation");
    apply_ = found->second;
  }

  // In place, on whole vectors. Values are first clipped to [-limit, limit].
  void operator()(float* values, int64_t count, float limit) const {
    apply_(values, count, limit, alpha_, beta_);
  }

 private:
  using Apply = void (*)(float*, int64_t, float, float, float);

  template <class Function>
  static Apply each(Function) {
    return [](float* values, int64_t count, float limit, float alpha, float beta) {
      for (int64_t at = 0; at < count; at += kLanes)
        store(values + at, Function()(lanes::clip(load(values + at), -limit, limit), alpha, beta));
    };
  }

  Apply apply_;
  float alpha_, beta_;
};

}  // namespace corert
