// Writes a layer's input as the integer product reads it: in its number format, with its padding.
//
// Operands: the input [items, depth, height, width, channels], a vector or none, and the padded
// output, which is dense. The input starts `before` pixels into it along each axis.
#include "integer_bits.h"
#include "integer_scaling.h"
#include "loops.h"

namespace corert {
namespace {

class Frame {
 public:
  Frame(const Operands& operands, const Attributes& attributes)
      : input(operands.at(0)), output(operands.back()), before(attributes.integers("before")) {
    require(input.rank() == 5 && output.rank() == 5 && input.dense(4) && output.dense() &&
                before.size() == 3 && input.shape[0] == output.shape[0],
            "the input and the output must be channels-last, with three spatial axes");
    for (size_t axis = 0; axis < 3; ++axis)
      require(before[axis] >= 0 && before[axis] + input.shape[axis + 1] <= output.shape[axis + 1],
              "the input does not fit in the output");
    pixels = output.shape[1] * output.shape[2] * output.shape[3];
    joined_ = input.dense(3) ? input.shape[3] : 1;
  }

  // Calls `visit(source offset, padded pixel, pixels)` on an item's runs of consecutive pixels, and
  // `gap(padded pixel, pixels)` on the padding between them.
  template <class Visit, class Gap>
  void each(int64_t item, const Visit& visit, const Gap& gap) const {
    int64_t done = 0;
    for (int64_t z = 0; z < input.shape[1]; ++z)
      for (int64_t y = 0; y < input.shape[2]; ++y)
        for (int64_t x = 0; x < input.shape[3]; x += joined_) {
          const int64_t pixel =
              ((z + before[0]) * output.shape[2] + y + before[1]) * output.shape[3] + x + before[2];
          if (pixel > done) gap(done, pixel - done);
          visit(item * input.strides[0] + z * input.strides[1] + y * input.strides[2] +
                    x * input.strides[3],
                pixel, joined_);
          done = pixel + joined_;
        }
    if (pixels > done) gap(done, pixels - done);
  }

  // `convert(source offset, target, pixels)` writes an item's pixels, and the rest is `padding`.
  template <class T, class Convert>
  void write(T* all, int64_t item, T padding, const Convert& convert) const {
    const int64_t width = output.shape[4];
    T* target = all + item * pixels * width;
    each(
        item,
        [&](int64_t from, int64_t to, int64_t count) { convert(from, target + to * width, count); },
        [&](int64_t to, int64_t count) {
          std::fill_n(target + to * width, count * width, padding);
        });
  }

  template <class Body>
  void for_items(const Body& body) const {
    parallel_for(input.shape[0], pixels * input.shape[4],
                 [&](int64_t begin, int64_t end, int thread) {
                   for (int64_t item = begin; item < end; ++item) body(item, thread);
                 });
  }

  Operand input, output;
  Dims before;
  int64_t pixels;

 private:
  int64_t joined_;
};

// The vector is each item's uint8 zero point, which fills the padding. int8 is raised by 128.
Step int8_input(const Operands& operands, const Attributes& attributes) {
  const Frame frame(operands, attributes);
  const Operand zeros = operands.at(1);
  const int64_t channels = frame.input.shape[4];
  require(holds_bytes(frame.input) && frame.output.is<uint8_t>() &&
              frame.output.shape[4] == channels && zeros.is<uint8_t>() &&
              zeros.shape == Dims{frame.input.shape[0]},
          "it takes 8-bit integers and a zero point for each item");
  const uint8_t flip = frame.input.is<int8_t>() ? 128 : 0;
  return {[=](const Call& call) {
    frame.for_items([&](int64_t item, int) {
      frame.write(call.at<uint8_t>(2), item, call.at<uint8_t>(1)[item * zeros.strides[0]],
                  [&](int64_t from, uint8_t* target, int64_t pixels) {
                    const uint8_t* source = call.at<uint8_t>(0) + from;
                    std::transform(source, source + pixels * channels, target,
                                   [flip = flip](uint8_t level) { return level ^ flip; });
                  });
    });
  }};
}

// Writes each pixel's sum of squares, and gives the sizes of them all.
Sizes pixel_energies(const float* values, int64_t pixels, int64_t channels, float gain,
                     float* energies) {
  if (channels == 3) {  // Colours, which fill no vector by themselves.
#pragma omp simd
    for (int64_t pixel = 0; pixel < pixels; ++pixel) {
      const float red = values[3 * pixel] * gain, green = values[3 * pixel + 1] * gain,
                  blue = values[3 * pixel + 2] * gain;
      energies[pixel] = red * red + green * green + blue * blue;
    }
    return Sizes::of(values, pixels * channels, gain);
  }
  Sizes all;
  for (int64_t pixel = 0; pixel < pixels; ++pixel) {
    const Sizes own = Sizes::of(values + pixel * channels, channels, gain);
    energies[pixel] = sum_of(own.energy);
    all = all + own;
  }
  return all;
}

// The vector is an output: each item's scale, at which no patch has more than the norm that the
// product of this `depth` allows. A patch is the padded pixels at `taps` from any pixel.
Step int16_input(const Operands& operands, const Attributes& attributes) {
  const Frame frame(operands, attributes);
  const Dims taps = attributes.integers("taps");
  const int64_t channels = frame.input.shape[4], depth = attributes.integer("depth");
  require(frame.input.is<float>() && frame.output.is<int16_t>() &&
              frame.output.shape[4] == channels &&
              operands.at(1).is_dense<float>({frame.input.shape[0]}),
          "it takes float32, and gives int16 and a scale for each item");
  require(!taps.empty() && std::ranges::min(taps) >= 0 && std::ranges::max(taps) < frame.pixels,
          "a patch reaches outside the input");
  const int64_t starts = frame.pixels - std::ranges::max(taps), room = round_up(frame.pixels, 16);

  const auto sizes_of = [=](const float* input, int64_t item, float gain, float* energies) {
    Sizes all;
    frame.each(
        item,
        [&](int64_t from, int64_t pixel, int64_t count) {
          all = all + pixel_energies(input + from, count, channels, gain, energies + pixel);
        },
        [&](int64_t pixel, int64_t count) { std::fill_n(energies + pixel, count, 0.0f); });
    Floats largest{};
    each_vector(starts, [&](int64_t start, auto lanes) {
      Floats energy{};
      for (const int64_t tap : taps) energy += load_up_to(energies + start + tap, lanes);
      largest = maximum(largest, energy);
    });
    return Sizes{splat(bits_of(all.energy != all.energy) ? NAN : maximum_of(largest)),
                 splat(maximum_of(all.peak))};
  };
  const auto run = [=](const Call& call) {
    frame.for_items([&](int64_t item, int thread) {
      const float* input = call.at<float>(0);
      float* energies = static_cast<float*>(call.scratch) + thread * room;
      Sizes sizes = sizes_of(input, item, 1, energies);
      if (const float gain = sizes.gain()[0]; gain != 1)
        sizes = sizes_of(input, item, gain, energies);
      const float scale = call.at<float>(1)[item] = sizes.scale(depth)[0];
      frame.write<int16_t>(call.at<int16_t>(2), item, 0,
                           [&](int64_t from, int16_t* target, int64_t pixels) {
                             write_words(input + from, pixels * channels, 1 / scale, target);
                           });
    });
  };
  return {run, omp_get_max_threads() * room * 4};
}

// The vector is a threshold for each channel. By `comparison`, a value that is "greater" or "less"
// than it counts as 1 and any other as -1, or it counts as the "sign" of the difference. A further
// operand before the output gets a scale for each item: 1, or NaN if it needs the sign of NaN.
Step bit_input(const Operands& operands, const Attributes& attributes) {
  const Frame frame(operands, attributes);
  const int64_t channels = frame.input.shape[4], codes = divide_up(channels, 4);
  const bool sign = attributes.text("comparison") == "sign",
             less = attributes.text("comparison") == "less";
  require(operands.size() == 4 && frame.input.is<float>() && frame.output.is<uint16_t>() &&
              frame.output.shape[4] == codes && operands[1].is_dense<float>({channels}) &&
              operands[2].is_dense<float>({frame.input.shape[0]}),
          "it takes float32 and a threshold for each channel");
  return {[=](const Call& call) {
    frame.for_items([&](int64_t item, int) {
      const float* thresholds = call.at<float>(1);
      Integers unordered{};
      frame.write<uint16_t>(
          call.at<uint16_t>(3), item, 0, [&](int64_t from, uint16_t* target, int64_t pixels) {
            const float* source = call.at<float>(0) + from;
            Integers seen{};
            for (; pixels > 0; --pixels, source += channels, target += codes)
              each_vector(channels, [&](int64_t at, auto lanes) {
                const Floats x = load_up_to(source + at, lanes),
                             threshold = load_up_to(thresholds + at, lanes);
                const unsigned negative = ~bits_of(less ? x < threshold : x > threshold),
                               counted = sign ? bits_of(x != threshold) : (1u << lanes) - 1;
                seen |= x != x;
                for (int lane = 0; lane < lanes; lane += 4)
                  target[(at + lane) >> 2] = bit_code(negative >> lane & 15, counted >> lane & 15);
              });
            unordered |= seen;
          });
      call.at<float>(2)[item] = sign && bits_of(unordered) ? NAN : 1;
    });
  }};
}

const Registration kBytes("int8_input", int8_input), kWords("int16_input", int16_input),
    kBits("bit_input", bit_input);

}  // namespace
}  // namespace corert
