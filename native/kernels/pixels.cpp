// Resizes the part of an image that a crop keeps, and normalises it.
//
// The pixels equal those of Pillow 13's Image.resize bit for bit. That fixes the arithmetic:
// weights with 22 fractional bits, one axis after the other, and rounding to 8 bits after each.
#include <algorithm>
#include <cmath>
#include <numbers>

#include "simd.h"
#include "step.h"

namespace corert {
namespace {

using Pixel = int32_t;  // Red, green, blue and an unused byte, in memory order.
constexpr int kFractionBits = 22;

// Keeps the compiler from fusing a product into a sum, which would round differently from Pillow.
double times(double a, double b) {
  volatile double product = a * b;
  return product;
}

double sinc(double x) {
  const double angle = x * std::numbers::pi;
  return x == 0 ? 1 : std::sin(angle) / angle;
}

struct Filter {
  double radius;
  double (*at)(double);
};

Filter filter_named(const std::string& name) {
  if (name == "box") return {0.5, [](double x) { return x > -0.5 && x <= 0.5 ? 1.0 : 0.0; }};
  if (name == "bilinear") return {1, [](double x) { return std::max(1 - std::abs(x), 0.0); }};
  if (name == "lanczos")
    return {3, [](double x) { return x >= -3 && x < 3 ? sinc(x) * sinc(x / 3) : 0.0; }};
  if (name == "hamming")
    return {1, [](double x) {
              if (x == 0 || std::abs(x) >= 1) return x == 0 ? 1.0 : 0.0;
              return sinc(x) * (0.54f + times(0.46f, std::cos(x * std::numbers::pi)));
            }};
  require(name == "bicubic", "unknown resampling filter");
  return {2, [](double signed_x) {
            const double x = std::abs(signed_x);
            if (x < 1) return times(times(times(1.5, x) - 2.5, x), x) + 1;
            return x < 2 ? -0.5 * (times(times(x - 5, x) + 8, x) - 4) : 0.0;
          }};
}

// For each kept position along one axis, the run of source positions and their weights.
struct Taps {
  Dims first, start{0};
  std::vector<int32_t> weights;

  Taps(Filter filter, int64_t source, int64_t resized, int64_t offset, int64_t kept) {
    const double scale = static_cast<double>(static_cast<float>(source)) / resized;
    const double stretch = std::max(scale, 1.0), radius = times(filter.radius, stretch);
    std::vector<double> exact;
    for (int64_t position = offset; position < offset + kept; ++position) {
      const double centre = times(position + 0.5, scale);
      int64_t from = std::clamp<int64_t>(centre - radius + 0.5, 0, source);
      const int64_t to = std::clamp<int64_t>(centre + radius + 0.5, from, source);
      exact.clear();
      for (int64_t tap = from; tap < to; ++tap)
        exact.push_back(filter.at((tap - centre + 0.5) * (1 / stretch)));
      if (source == resized) from = position, exact = {1};
      double total = 0;
      for (double weight : exact) total += weight;
      for (double weight : exact) {
        const double scaled = (total != 0 ? weight / total : weight) * (1 << kFractionBits);
        weights.push_back(static_cast<int32_t>(scaled + std::copysign(0.5, scaled)));
      }
      first.push_back(from);
      start.push_back(weights.size());
    }
  }

  int64_t kept() const { return first.size(); }
  int64_t count(int64_t position) const { return start[position + 1] - start[position]; }
  int64_t begin() const { return first.front(); }
  int64_t span() const { return first.back() + count(kept() - 1) - begin(); }

  // `line(k)` gives the pixels at the k-th source position of the span.
  template <class Line>
  auto blend(int64_t position, Line line) const {
    using Pixels = decltype(line(0));
    Pixels red = Pixels{} + (1 << (kFractionBits - 1)), green = red, blue = red;
    for (int64_t tap = 0; tap < count(position); ++tap) {
      const Pixels pixels = line(first[position] - begin() + tap);
      const int32_t weight = weights[start[position] + tap];
      red += (pixels & 255) * weight;
      green += (pixels >> 8 & 255) * weight;
      blue += (pixels >> 16 & 255) * weight;
    }
    const auto level = [](Pixels sum) {
      const Pixels whole = sum >> kFractionBits, zero{};
      return whole < 0 ? zero : whole > 255 ? zero + 255 : whole;
    };
    return level(red) | level(green) << 8 | level(blue) << 16;
  }
};

struct Picture {
  const Pixel* pixels;
  int64_t height, width, stride;
};

// The picture's rows are the span of `taps`.
Picture resize_height(const Picture& source, const Taps& taps, std::vector<Pixel>& target) {
  target.resize(taps.kept() * source.width);
  for (int64_t row = 0; row < taps.kept(); ++row) {
    Pixel* line = target.data() + row * source.width;
    int64_t column = 0;
    const auto at = [&](int64_t k) { return source.pixels + k * source.stride + column; };
    for (; column + kLanes <= source.width; column += kLanes)
      store(line + column, taps.blend(row, [&](int64_t k) { return load<Integers>(at(k)); }));
    for (; column < source.width; ++column)
      line[column] = taps.blend(row, [&](int64_t k) { return *at(k); });
  }
  return {target.data(), taps.kept(), source.width, source.width};
}

// The picture's columns are the span of `taps`. A strip of rows is turned, one row to a lane.
Picture resize_width(const Picture& source, const Taps& taps, std::vector<Pixel>& target) {
  target.resize(source.height * taps.kept());
  std::vector<Pixel> strip(source.width * kLanes);
  for (int64_t top = 0; top < source.height; top += kLanes) {
    const int64_t rows = std::min<int64_t>(kLanes, source.height - top);
    for (int64_t row = 0; row < rows; ++row) {
      const Pixel* line = source.pixels + (top + row) * source.stride;
      for (int64_t column = 0; column < source.width; ++column)
        strip[column * kLanes + row] = line[column];
    }
    for (int64_t column = 0; column < taps.kept(); ++column) {
      const Integers pixels =
          taps.blend(column, [&](int64_t k) { return load<Integers>(&strip[k * kLanes]); });
      for (int64_t row = 0; row < rows; ++row)
        target[(top + row) * taps.kept() + column] = pixels[row];
    }
  }
  return {target.data(), source.height, taps.kept(), taps.kept()};
}

// Operands: the int32 pixels [height, width], the float value of each level [channels, 256], and
// the output [kept height, kept width, channels]. `resized` is the size of the whole resized image,
// and `corner` is where the output lies in it.
Step pixels(const Operands& operands, const Attributes& attributes) {
  const Operand &image = operands.at(0), &levels = operands.at(1), &output = operands.at(2);
  const Dims resized = attributes.integers("resized"), corner = attributes.integers("corner");
  const Filter filter = filter_named(attributes.text("filter"));
  require(image.is<Pixel>() && image.rank() == 2 && image.dense() && image.size() > 0,
          "the image must be dense int32 [height, width]");
  require(output.is<float>() && output.rank() == 3 && output.dense() && output.size() > 0,
          "the output must be dense float [height, width, channels]");
  const int64_t channels = output.shape[2];
  require(channels <= 3 && levels.is_dense<float>({channels, 256}),
          "there must be 256 levels for each of at most three channels");
  require(resized.size() == 2 && corner.size() == 2, "a size and a corner have two numbers");
  for (int axis : {0, 1})
    require(corner[axis] >= 0 && corner[axis] <= resized[axis] - output.shape[axis],
            "the crop must lie inside the resized image");

  return {[=](const Call& call) {
    const int64_t height = image.shape[0], width = image.shape[1];
    const Taps down(filter, height, resized[0], corner[0], output.shape[0]);
    const Taps across(filter, width, resized[1], corner[1], output.shape[1]);
    const Picture used{call.at<Pixel>(0) + down.begin() * width + across.begin(), down.span(),
                       across.span(), width};
    std::vector<Pixel> half, whole;
    const int64_t lost_rows = height - resized[0], lost_columns = width - resized[1];
    if (lost_rows > 0 && lost_rows > 2 * lost_columns)
      resize_width(resize_height(used, down, half), across, whole);
    else
      resize_height(resize_width(used, across, half), down, whole);

    const float* value = call.at<float>(1);
    float* target = call.at<float>(2);
    for (const Pixel pixel : whole)
      for (int64_t channel = 0; channel < channels; ++channel)
        *target++ = value[channel * 256 + (pixel >> 8 * channel & 255)];
  }};
}

const Registration kPixels("pixels", pixels);

}  // namespace
}  // namespace corert
