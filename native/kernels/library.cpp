// The one symbol that a kernel library exports.
#include "step.h"

extern "C" __attribute__((visibility("default"))) const corert::Registry* corert_kernels() {
  return &corert::registry();
}
