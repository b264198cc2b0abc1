// The step of a kernel that packs its constant weights once, and has scratch memory for each
// thread.
#pragma once

#include <memory>

#include "loops.h"

namespace corert {

template <class Weight, class Kernel>
Step packed_step(Kernel made, const Attributes& attributes, const std::string& implementation,
                 const std::string& packing) {
  require(attributes.integer("pack"), "the weights must be constants");
  const auto kernel = std::make_shared<const Kernel>(std::move(made));
  return {[=](const Call& call) { kernel->run(call); },
          omp_get_max_threads() * kernel->thread_bytes(),
          implementation,
          {packing, kernel->packed_bytes(), [=](const void* given, void* packed) {
             kernel->pack(static_cast<const Weight*>(given), static_cast<char*>(packed));
           }}};
}

}  // namespace corert
