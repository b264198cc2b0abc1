// Layers with weights and a chain of post-ops.
// Operands: input, weights, bias or none, output, and then one for each binary post-op.
#include <algorithm>
#include <cfenv>
#include <mutex>
#include <set>

#include "primitive.h"

namespace corert {
namespace {

using dnnl::algorithm;
using dnnl::memory;

constexpr size_t kFirstPostOperand = 4;

const std::map<std::string, algorithm> kBinary = {{"add", algorithm::binary_add},
                                                  {"mul", algorithm::binary_mul},
                                                  {"max", algorithm::binary_max},
                                                  {"min", algorithm::binary_min}};

bool is_activation(const std::string& name) {
  return name != "sum" && name != "prelu" && !kBinary.contains(name);
}

// oneDNN takes a maximum or a minimum in many post-ops, with an instruction that drops NaN.
bool keeps_nan(const std::string& name) {
  return name == "sum" || name == "add" || name == "mul" || name == "linear";
}

dnnl::post_ops post_ops(const Operands& operands, const Attributes& attributes,
                        std::vector<Argument>& arguments) {
  const auto names = attributes.texts("post");
  const auto alphas = attributes.numbers("alphas"), betas = attributes.numbers("betas");
  dnnl::post_ops chain;
  size_t next = kFirstPostOperand;
  for (size_t index = 0; index < names.size(); ++index) {
    const std::string& name = names[index];
    const int slot = DNNL_ARG_ATTR_MULTIPLE_POST_OP(static_cast<int>(index));
    if (name == "sum") {
      chain.append_sum(alphas.at(index));
    } else if (name == "prelu") {
      const Operand& slopes = operands.at(next);
      require(slopes.size() == operands[3].shape.at(1), "PReLU needs a slope for each channel");
      chain.append_prelu(1 << 1);
      arguments.push_back({slot | DNNL_ARG_WEIGHTS, next++, describe(slopes)});
    } else if (kBinary.contains(name)) {
      const memory::desc other = describe(operands.at(next));
      chain.append_binary(kBinary.at(name), other);
      arguments.push_back({slot | DNNL_ARG_SRC_1, next++, other});
    } else {
      chain.append_eltwise(activation_algorithm(name), alphas.at(index), betas.at(index));
    }
  }
  return chain;
}

// oneDNN's other implementations run their post-ops as compiled C++.
bool generates_post_ops(const dnnl::primitive_desc_base& descriptor,
                        const std::vector<std::string>& post) {
  const std::string name = descriptor.impl_info_str();
  const bool dense = descriptor.get_kind() == dnnl::primitive::kind::inner_product;
  return name.starts_with("jit") || name.starts_with("br") ||
         (dense && name.ends_with("gemm:jit") && std::ranges::all_of(post, is_activation));
}

// Compiled post-ops can drop NaN without an invalid operation, so the operands are searched for it.
void flag_nan_in_operands(Step& step, const Operands& operands, bool adds_to_output) {
  std::vector<std::pair<size_t, int64_t>> searched;
  for (size_t index = 0; index < operands.size(); ++index) {
    const bool is_read = index == 1 ? !step.packing.pack : index != 3 || adds_to_output;
    if (is_read && operands[index].is<float>())
      searched.emplace_back(index, operands[index].size());
  }
  step.run = [=, run = step.run](const Call& call) {
    int found = 0;
    for (const auto& [index, size] : searched) {
      const float* values = call.at<float>(index);
      for (int64_t at = 0; at < size; ++at) found |= values[at] != values[at];
    }
    if (found)
      std::feraiseexcept(FE_INVALID);
    else
      run(call);
  };
}

// `make(input, weights, bias, output, attributes)` gives the primitive descriptor. A
// `usual_batch` of 0 pins no layout.
template <class Make>
Step weighted_step(const Operands& operands, const Attributes& attributes, int64_t usual_batch,
                   Make make) {
  const memory::desc input = describe(operands.at(0)), given = describe(operands.at(1)),
                     bias = describe(operands.at(2)), output = describe(operands.at(3));
  std::vector<Argument> arguments = {
      {DNNL_ARG_SRC, 0, input}, {DNNL_ARG_BIAS, 2, bias}, {DNNL_ARG_DST, 3, output}};
  dnnl::primitive_attr fused = default_attributes();
  fused.set_post_ops(post_ops(operands, attributes, arguments));

  const bool pack = attributes.integer("pack");
  const memory::desc any(given.get_dims(), input.get_data_type(), memory::format_tag::any);
  auto chosen = make(input, pack ? any : given, bias, output, fused);

  if (pack && usual_batch) {
    // oneDNN's favourite layout changes with the batch size. Keep to that of one size wherever the
    // same implementation takes it, so that a weight is packed once.
    const auto usual = [&](Operand operand) {
      operand.shape.at(0) = usual_batch;
      return describe(operand);
    };
    const memory::desc pinned =
        make(usual(operands[0]), any, bias, usual(operands[3]), default_attributes())
            .weights_desc();
    if (pinned != chosen.weights_desc()) {
      const auto other = make(input, pinned, bias, output, fused);
      if (other.impl_info_str() == std::string(chosen.impl_info_str())) chosen = other;
    }
  }
  for (const std::string& wanted : attributes.texts("prefer")) {
    auto candidate = make(input, pack ? any : given, bias, output, fused);
    bool found;
    do found = std::string(candidate.impl_info_str()).find(wanted) != std::string::npos;
    while (!found && candidate.next_impl());
    if (found) {
      chosen = candidate;
      break;
    }
  }
  arguments.push_back({DNNL_ARG_WEIGHTS, 1, chosen.weights_desc()});
  Step step = primitive_step(chosen, arguments);
  if (pack) step.packing = reorder_packing(given, chosen.weights_desc());
  const auto post = attributes.texts("post");
  step.needs_finite = !std::ranges::all_of(post, keeps_nan);
  if (step.needs_finite && !generates_post_ops(chosen, post))
    flag_nan_in_operands(step, operands, std::ranges::count(post, "sum") > 0);
  return step;
}

// Convolutions take no layout but their favourite. Where that is not the one for a single image,
// the images run one by one, so that a weight is still packed once.
template <Factory kMake>
Step in_one_layout(const Operands& operands, const Attributes& attributes) {
  const int64_t images = operands.at(3).shape.at(0);
  Step whole = kMake(operands, attributes);
  if (images == 1 || !whole.packing.pack) return whole;
  Operands one = operands;
  Dims image_bytes(one.size());
  for (size_t index = 0; index < one.size(); ++index) {
    if (index == 1 || index == 2 || one[index].shape.at(0) != images) continue;
    one[index].shape[0] = 1;
    image_bytes[index] = one[index].strides[0] * one[index].item_bytes;
  }
  Step single = kMake(one, attributes);
  if (single.packing.name == whole.packing.name) return whole;
  single.run = [=, run = single.run](const Call& call) {
    std::vector<void*> data(image_bytes.size());
    for (int64_t image = 0; image < images; ++image) {
      for (size_t index = 0; index < data.size(); ++index)
        data[index] = call.at<char>(index) + image * image_bytes[index];
      run({data.data(), call.scratch});
    }
  };
  return single;
}

// oneDNN 3.2 leaks some 30 KB for each convolution that it makes with an activation as a post-op.
// That matters only to a process that keeps meeting new shapes.
bool has_leaked_enough(const Operands& operands) {
  constexpr size_t kMostShapes = 600;
  static std::mutex lock;
  static std::set<std::pair<Dims, Dims>> shapes;
  if (dnnl::version()->major > 3 || dnnl::version()->minor > 2) return false;
  const std::lock_guard guard(lock);
  if (shapes.size() < kMostShapes) shapes.emplace(operands.at(0).shape, operands.at(1).shape);
  return shapes.size() == kMostShapes;
}

// From then on, the activations that end a chain run after the layer, in place.
template <Factory kMake>
Step without_leaking(const Operands& operands, const Attributes& attributes) {
  const auto names = attributes.texts("post");
  size_t fused = names.size();
  while (fused > 0 && is_activation(names[fused - 1])) --fused;
  if (fused == names.size() || !has_leaked_enough(operands)) return kMake(operands, attributes);
  Attributes shorter = attributes;
  shorter.values["post"] = std::vector(names.begin(), names.begin() + fused);
  Step step = kMake(operands, shorter);
  std::vector<Argument> unused;
  const dnnl::post_ops chain = post_ops(operands, attributes, unused);
  const memory::desc flat({operands[3].size()}, memory::data_type::f32, memory::format_tag::a);
  for (int index = fused; index < chain.len(); ++index) {
    algorithm kind;
    float alpha, beta;
    chain.get_params_eltwise(index, kind, alpha, beta);
    const Step activation =
        primitive_step(dnnl::eltwise_forward::primitive_desc(engine(), kInference, kind, flat, flat,
                                                             alpha, beta, default_attributes()),
                       {{DNNL_ARG_SRC, 3, flat}, {DNNL_ARG_DST, 3, flat}});
    step.run = [first = step.run, then = activation.run](const Call& call) {
      first(call);
      then(call);
    };
    step.needs_finite |= !keeps_nan(names[index]);
  }
  return step;
}

template <class Primitive, algorithm kAlgorithm>
Step windowed(const Operands& operands, const Attributes& attributes) {
  const Dims strides = attributes.integers("strides"), gaps = dilation_gaps(attributes),
             before = attributes.integers("before"), after = attributes.integers("after");
  for (const Dims& each : {strides, gaps, before, after})
    require(each.size() + 2 == operands.at(0).rank(), "a window needs one number for each axis");
  return weighted_step(operands, attributes, 0,
                       [&](const auto& input, const auto& weights, const auto& bias,
                           const auto& output, const auto& fused) {
                         return typename Primitive::primitive_desc(
                             engine(), kInference, kAlgorithm, input, weights, bias, output,
                             strides, gaps, before, after, fused);
                       });
}

Step dense(const Operands& operands, const Attributes& attributes) {
  constexpr int64_t kUsualRows = 384;
  return weighted_step(operands, attributes, kUsualRows,
                       [](const auto& input, const auto& weights, const auto& bias,
                          const auto& output, const auto& fused) {
                         return dnnl::inner_product_forward::primitive_desc(
                             engine(), kInference, input, weights, bias, output, fused);
                       });
}

const Registration kConvolution(
    "convolution",
    without_leaking<
        in_one_layout<windowed<dnnl::convolution_forward, algorithm::convolution_direct>>>);
const Registration kDeconvolution(
    "deconvolution",
    without_leaking<
        in_one_layout<windowed<dnnl::deconvolution_forward, algorithm::deconvolution_direct>>>);
const Registration kDense("dense", dense);

}  // namespace
}  // namespace corert
