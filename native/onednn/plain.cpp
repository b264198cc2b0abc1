// oneDNN primitives without weights. Operands: the inputs, then the output.
#include "primitive.h"

namespace corert {
namespace {

using dnnl::algorithm;

// `make(input, output)` gives the primitive descriptor.
template <class Make>
Step one_to_one(const Operands& operands, Make make) {
  const auto input = describe(operands.at(0)), output = describe(operands.at(1));
  return primitive_step(make(input, output), {{DNNL_ARG_SRC, 0, input}, {DNNL_ARG_DST, 1, output}});
}

Step reorder(const Operands& operands, const Attributes&) {
  return one_to_one(operands, [](const auto& input, const auto& output) {
    return dnnl::reorder::primitive_desc(engine(), input, engine(), output, default_attributes());
  });
}

Step activation(const Operands& operands, const Attributes& attributes) {
  Step step = one_to_one(operands, [&](const auto& input, const auto& output) {
    return dnnl::eltwise_forward::primitive_desc(
        engine(), kInference, activation_algorithm(attributes.text("function")), input, output,
        static_cast<float>(attributes.number("alpha")),
        static_cast<float>(attributes.number("beta")), default_attributes());
  });
  step.needs_finite = true;
  return step;
}

Step pool(const Operands& operands, const Attributes& attributes) {
  static const std::map<std::string, algorithm> kinds = {
      {"max", algorithm::pooling_max},
      {"average", algorithm::pooling_avg_exclude_padding},
      {"average_with_padding", algorithm::pooling_avg_include_padding}};
  return one_to_one(operands, [&](const auto& input, const auto& output) {
    return dnnl::pooling_forward::primitive_desc(
        engine(), kInference, kinds.at(attributes.text("kind")), input, output,
        attributes.integers("strides"), attributes.integers("window"), dilation_gaps(attributes),
        attributes.integers("before"), attributes.integers("after"), default_attributes());
  });
}

Step matmul(const Operands& operands, const Attributes&) {
  const auto left = describe(operands.at(0)), right = describe(operands.at(1)),
             output = describe(operands.at(2));
  return primitive_step(
      dnnl::matmul::primitive_desc(engine(), left, right, output, default_attributes()),
      {{DNNL_ARG_SRC, 0, left}, {DNNL_ARG_WEIGHTS, 1, right}, {DNNL_ARG_DST, 2, output}});
}

const Registration kReorder("reorder", reorder);
const Registration kActivation("activation", activation);
const Registration kPool("pool", pool);
const Registration kMatmul("matmul", matmul);

}  // namespace
}  // namespace corert
