// Turns a oneDNN primitive descriptor into a step.
#pragma once

#include <dnnl.hpp>

#include "step.h"

namespace corert {

constexpr auto kInference = dnnl::prop_kind::forward_inference;

const dnnl::engine& engine();

// An operand as oneDNN sees it. An absent one gives the empty descriptor.
dnnl::memory::desc describe(const Operand& operand);

// Every primitive needs these: one with oneDNN's own scratchpad crashes on any thread but the one
// that made it.
dnnl::primitive_attr default_attributes();

dnnl::algorithm activation_algorithm(const std::string& name);

// oneDNN counts the gaps of a dilation, so that 0 is a dense window.
Dims dilation_gaps(const Attributes& attributes);

struct Argument {
  int name;  // A DNNL_ARG_ value.
  size_t operand;
  dnnl::memory::desc descriptor;
};

// The step keeps its memory objects from run to run, so only one thread may run it at a time.
Step primitive_step(const dnnl::primitive_desc_base& descriptor,
                    const std::vector<Argument>& arguments);

Packing reorder_packing(const dnnl::memory::desc& given, const dnnl::memory::desc& wanted);

}  // namespace corert
