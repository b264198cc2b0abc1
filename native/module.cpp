// The Python face of the core. It converts arguments and releases the GIL, and decides nothing.
#include <dlfcn.h>
#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>
#include <sys/mman.h>

#include <dnnl.hpp>
#include <optional>

#include "plan.h"

namespace py = pybind11;

namespace corert {
namespace {

using Description = std::optional<std::tuple<char, int64_t, Dims, Dims>>;

std::shared_ptr<CheckedStep> make_step(const std::string& kernel,
                                       const std::vector<Description>& descriptions,
                                       std::map<std::string, Attributes::Value> attributes,
                                       int threads) {
  Operands operands;
  for (const Description& description : descriptions) {
    Operand& operand = operands.emplace_back();
    if (description)
      std::tie(operand.kind, operand.item_bytes, operand.shape, operand.strides) = *description;
    require(operand.shape.size() == operand.strides.size(), "each axis needs a stride");
    for (int64_t extent : operand.shape) require(extent >= 0, "a size is negative");
  }
  const auto factory = registry().find(kernel);
  if (factory == registry().end()) throw std::invalid_argument("no kernel is named " + kernel);
  const py::gil_scoped_release released;
  const ThreadScope team(threads);
  return std::make_shared<CheckedStep>(factory->second(operands, {std::move(attributes)}),
                                       operands);
}

Region region_of(const py::array& array) {
  int64_t bytes = array.itemsize();
  for (py::ssize_t axis = 0; axis < array.ndim(); ++axis) {
    require(array.strides(axis) >= 0 || array.shape(axis) <= 1, "an array runs backwards");
    bytes += (array.shape(axis) - 1) * array.strides(axis);
  }
  return {static_cast<char*>(const_cast<void*>(array.data())), array.size() ? bytes : 0};
}

// A plan's regions are its working memory, the arrays of one run, and then its constants.
struct BoundPlan {
  Plan plan;
  std::vector<py::array> constants;
  std::vector<Region> constant_regions;
};

// The first run sees the arrays from `first_row` on, and each repeat `rows` further.
Dims run_plan(const BoundPlan& bound, const std::vector<py::array>& memory,
              const std::vector<py::array>& arrays, int64_t first_row, int64_t rows,
              int64_t repeats, std::optional<py::array_t<double>> seconds) {
  require(first_row >= 0, "a row is negative");
  std::vector<Region> regions;
  for (const py::array& array : memory) regions.push_back(region_of(array));
  for (const py::array& array : arrays) {
    const Region whole = region_of(array);
    const int64_t row_bytes = array.ndim() ? std::max<int64_t>(array.strides(0), 0) : 0;
    regions.push_back({whole.start + first_row * row_bytes, whole.bytes - first_row * row_bytes,
                       rows * row_bytes});
  }
  regions.insert(regions.end(), bound.constant_regions.begin(), bound.constant_regions.end());
  require(!seconds || static_cast<size_t>(seconds->size()) == bound.plan.size(),
          "each step needs a timer");
  double* timers = seconds ? seconds->mutable_data() : nullptr;
  const py::gil_scoped_release released;
  return bound.plan.run(regions, repeats, timers);
}

// Python's own mmap keeps a descriptor open for each mapping, and a model has hundreds.
py::array map_file(int descriptor, size_t bytes) {
  void* start = mmap(nullptr, bytes, PROT_READ, MAP_SHARED, descriptor, 0);
  if (start == MAP_FAILED) {
    PyErr_SetFromErrno(PyExc_OSError);
    throw py::error_already_set();
  }
  const py::capsule owner(new Region{static_cast<char*>(start), static_cast<int64_t>(bytes)},
                          [](void* held) {
                            const std::unique_ptr<Region> region(static_cast<Region*>(held));
                            munmap(region->start, region->bytes);
                          });
  py::array array = py::array_t<uint8_t>(bytes, static_cast<uint8_t*>(start), owner);
  array.attr("setflags")(py::arg("write") = false);
  return array;
}

// Follows oneDNN's choice, so that ONEDNN_MAX_CPU_ISA limits our kernels too.
bool has(dnnl::cpu_isa wanted) {
  const auto bits = static_cast<unsigned>(wanted);
  return (static_cast<unsigned>(dnnl::get_effective_cpu_isa()) & bits) == bits;
}

std::vector<std::string> instruction_sets() {
  std::vector<std::string> usable;
#if defined(__x86_64__)
  if (has(dnnl::cpu_isa::avx512_core)) usable.push_back("avx512");
  if (has(dnnl::cpu_isa::avx2)) usable.push_back("avx2");
#endif
  usable.push_back("baseline");
  return usable;
}

void load_kernels(const std::string& path) {
  void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  void* entry = library ? dlsym(library, "corert_kernels") : nullptr;
  if (!entry) throw py::import_error(dlerror());
  const Registry& kernels = *reinterpret_cast<const Registry* (*)()>(entry)();
  registry().insert(kernels.begin(), kernels.end());
}

}  // namespace
}  // namespace corert

PYBIND11_MODULE(_native, module) {
  using namespace corert;
  py::register_local_exception<dnnl::error>(module, "OneDnnError", PyExc_ValueError);

  py::class_<CheckedStep, std::shared_ptr<CheckedStep>>(module, "Step")
      .def(py::init(&make_step))
      .def_property_readonly("implementation",
                             [](const CheckedStep& self) { return self.step.implementation; })
      .def_property_readonly("scratch_bytes",
                             [](const CheckedStep& self) { return self.step.scratch_bytes; })
      .def_property_readonly("packing",
                             [](const CheckedStep& self) { return self.step.packing.name; })
      .def_property_readonly("packed_bytes",
                             [](const CheckedStep& self) { return self.step.packing.bytes; })
      .def("pack", [](const CheckedStep& self, const py::array& weights, py::array packed) {
        require(region_of(packed).bytes >= self.step.packing.bytes, "no room for the weights");
        const void* source = weights.data();
        void* target = packed.mutable_data();
        const py::gil_scoped_release released;
        const ThreadScope team(1);
        self.step.packing.pack(source, target);
      });

  py::class_<BoundPlan>(module, "Plan")
      .def(py::init([](std::vector<std::shared_ptr<CheckedStep>> steps,
                       std::vector<std::vector<Location>> locations,
                       const std::vector<py::array>& constants, int threads) {
        std::vector<Region> regions;
        for (const py::array& constant : constants) regions.push_back(region_of(constant));
        return BoundPlan{{std::move(steps), std::move(locations), threads}, constants, regions};
      }))
      .def("run", &run_plan);

  module.def("map_file", &map_file);
  module.def("release_pages", [](const py::array& mapped) {
    const Region region = region_of(mapped);
    madvise(region.start, region.bytes, MADV_DONTNEED);
  });
  module.def("instruction_sets", &instruction_sets);
  module.def("extensions", [] {
    using enum dnnl::cpu_isa;
    return std::tuple(has(avx512_core_vnni), has(avx512_core_bf16), has(avx512_core_amx));
  });
  module.def("load_kernels", &load_kernels);
  module.def("onednn_version", [] {
    const dnnl::version_t& version = *dnnl::version();
    return std::tuple(version.major, version.minor, version.patch);
  });
}
