// Max pooling in float32. oneDNN's would turn a window of NaN into a number.
#include <cmath>
#include <limits>

#include "epilogue.h"
#include "loops.h"

namespace corert {
namespace {

struct Axis {
  int64_t size = 1, outputs = 1, window = 1, stride = 1, dilation = 1, before = 0;

  // Calls `visit` with each place of an output's window that is not padding.
  template <class Visit>
  void each_place(int64_t output, const Visit& visit) const {
    const int64_t start = output * stride - before, end = std::min(start + window * dilation, size);
    for (int64_t at = start < 0 ? start + round_up(-start, dilation) : start; at < end;
         at += dilation)
      visit(at);
  }
};

// Operands: input, output, both channels-last. A window with a NaN in it gives NaN. As in ONNX
// Runtime, one of minus infinity gives the lowest number.
Step max_pool(const Operands& operands, const Attributes& attributes) {
  const Operand &input = operands.at(0), &output = operands.at(1);
  require(input.is<float>() && output.is<float>() && channels_innermost(input) &&
              channels_innermost(output) && input.rank() == output.rank() && input.rank() <= 5 &&
              input.shape[0] == output.shape[0] && input.shape[1] == output.shape[1],
          "max pooling takes channels-last float32 with up to three spatial axes");
  std::array<Axis, 3> axes;
  for (size_t index = 0; index + 2 < input.rank(); ++index) {
    const auto number = [&](const char* name) { return attributes.integers(name).at(index); };
    axes[index] = {input.shape[index + 2], output.shape[index + 2], number("window"),
                   number("strides"),      number("dilations"),     number("before")};
    require(axes[index].dilation > 0, "a dilation must be positive");
  }
  const Axis deep = axes[0], down = axes[1], across = axes[2];
  const int64_t channels = input.shape[1], slices = input.shape[0] * deep.outputs;
  return {[=](const Call& call) {
    const auto pool = [&, channels](int64_t image, int64_t z, int64_t y, int64_t x,
                                    float* largest) {
      std::fill_n(largest, channels, std::numeric_limits<float>::lowest());
      deep.each_place(z, [&](int64_t layer) {
        down.each_place(y, [&](int64_t row) {
          const int64_t line = ((image * deep.size + layer) * down.size + row) * across.size;
          across.each_place(x, [&](int64_t column) {
            const float* pixel = call.at<float>(0) + (line + column) * channels;
            int64_t at = 0;
            for (; at + kLanes <= channels; at += kLanes) {
              const Floats value = load(pixel + at);
              store(largest + at, value != value ? value : maximum(value, load(largest + at)));
            }
            for (; at < channels; ++at)
              largest[at] = std::isnan(pixel[at]) ? pixel[at] : std::max(largest[at], pixel[at]);
          });
        });
      });
    };
    const int64_t slice_size = down.outputs * across.outputs * channels;
    parallel_for(slices, 4 * slice_size, [&](int64_t begin, int64_t end, int) {
      float* largest = call.at<float>(1) + begin * slice_size;
      for (int64_t slice = begin; slice < end; ++slice)
        for (int64_t y = 0; y < down.outputs; ++y)
          for (int64_t x = 0; x < across.outputs; ++x, largest += channels)
            pool(slice / deep.outputs, slice % deep.outputs, y, x, largest);
    });
  }};
}

const Registration kMaxPool("max_pool", max_pool);

}  // namespace
}  // namespace corert
