#include "primitive.h"

#include <algorithm>
#include <sstream>

namespace corert {
namespace {

using dnnl::memory;

const dnnl::stream& stream() {
  thread_local const dnnl::stream own(engine());
  return own;
}

memory::data_type data_type(const Operand& operand) {
  if (operand.is<float>()) return memory::data_type::f32;
  if (operand.is<int32_t>()) return memory::data_type::s32;
  if (operand.is<int8_t>()) return memory::data_type::s8;
  if (operand.is<uint16_t>()) return memory::data_type::bf16;  // NumPy has no such type.
  require(operand.is<uint8_t>(), "oneDNN does not take this element type");
  return memory::data_type::u8;
}

}  // namespace

const dnnl::engine& engine() {
  // Never destroyed: worker threads may still be running when the process ends.
  static const auto* cpu = new dnnl::engine(dnnl::engine::kind::cpu, 0);
  return *cpu;
}

memory::desc describe(const Operand& operand) {
  if (!operand.present()) return {};
  require(operand.rank() <= DNNL_MAX_NDIMS, "oneDNN takes at most 12 axes");
  for (size_t axis = 0; axis < operand.rank(); ++axis)
    require(operand.strides[axis] > 0, "oneDNN takes only positive strides");
  return {operand.shape, data_type(operand), operand.strides};
}

dnnl::primitive_attr default_attributes() {
  dnnl::primitive_attr attributes;
  attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
  // ONEDNN_DEFAULT_FPMATH_MODE would otherwise lower the precision unasked.
  attributes.set_fpmath_mode(dnnl::fpmath_mode::strict);
  return attributes;
}

dnnl::algorithm activation_algorithm(const std::string& name) {
  using enum dnnl::algorithm;
  static const std::map<std::string, dnnl::algorithm> algorithms = {
      {"abs", eltwise_abs},
      {"clip", eltwise_clip_v2},
      {"elu", eltwise_elu},
      {"round", eltwise_round},
      {"gelu", eltwise_gelu_erf},
      {"gelu_tanh", eltwise_gelu_tanh},
      {"hard_sigmoid", eltwise_hardsigmoid},
      {"hard_swish", eltwise_hardswish},
      {"leaky_relu", eltwise_relu},
      {"linear", eltwise_linear},
      {"mish", eltwise_mish},
      {"relu", eltwise_relu},
      {"sigmoid", eltwise_logistic},
      {"softplus", eltwise_soft_relu},
      {"swish", eltwise_swish},
      {"tanh", eltwise_tanh},
  };
  const auto found = algorithms.find(name);
  require(found != algorithms.end(), "oneDNN has no such activation");
  return found->second;
}

Dims dilation_gaps(const Attributes& attributes) {
  Dims gaps = attributes.integers("dilations");
  for (int64_t& gap : gaps) --gap;
  return gaps;
}

Step primitive_step(const dnnl::primitive_desc_base& descriptor,
                    const std::vector<Argument>& arguments) {
  std::vector<memory> memories;
  std::vector<dnnl_exec_arg_t> bound;
  const auto bind = [&](int name, const memory::desc& layout) {
    bound.push_back({name, memories.emplace_back(layout, engine(), nullptr).get()});
  };
  std::vector<size_t> operands;
  for (const Argument& argument : arguments) {
    if (argument.descriptor.is_zero()) continue;
    bind(argument.name, argument.descriptor);
    operands.push_back(argument.operand);
  }
  const memory::desc scratchpad = descriptor.scratchpad_desc();
  bind(DNNL_ARG_SCRATCHPAD, scratchpad);
  const dnnl::primitive primitive(descriptor.get());
  return {[=](const Call& call) {
            for (size_t index = 0; index < operands.size(); ++index)
              memories[index].set_data_handle(call.data[operands[index]]);
            memories.back().set_data_handle(call.scratch);
            dnnl::error::wrap_c_api(
                dnnl_primitive_execute(primitive.get(), stream().get(),
                                       static_cast<int>(bound.size()), bound.data()),
                "a oneDNN primitive failed");
          },
          static_cast<int64_t>(scratchpad.get_size()), descriptor.impl_info_str()};
}

Packing reorder_packing(const memory::desc& given, const memory::desc& wanted) {
  std::ostringstream name;
  name << "onednn " << static_cast<int>(wanted.get_data_type()) << ' ' << wanted.get_size();
  for (const Dims& part : {wanted.get_padded_dims(), wanted.get_strides(), wanted.get_inner_blks(),
                           wanted.get_inner_idxs()}) {
    name << " |";
    for (int64_t number : part) name << ' ' << number;
  }
  return {name.str(), static_cast<int64_t>(wanted.get_size()),
          [=](const void* weights, void* packed) {
            memory source(given, engine(), const_cast<void*>(weights));
            memory target(wanted, engine(), packed);
            dnnl::reorder(source, target).execute(stream(), source, target);
          }};
}

}  // namespace corert
