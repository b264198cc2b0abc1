// Steps that read between pixels: resizing, and pooling over regions.
#include <cmath>
#include <limits>

#include "loops.h"

namespace corert {
namespace {

// Operands: input [outer, size, inner], int64 places [count, taps], their weights, and the output
// [outer, count, inner]. Each output slice is the weighted sum of its places' slices.
Step resample(const Operands& operands, const Attributes&) {
  const Operand &input = operands.at(0), &places = operands.at(1);
  require(input.rank() == 3 && input.dense() && places.rank() == 2, "expected dense operands");
  const int64_t outer = input.shape[0], size = input.shape[1], inner = input.shape[2],
                count = places.shape[0], taps = places.shape[1];
  return with_type<float, double>(input, [&]<class T>(T) -> Step {
    require(taps > 0 && places.is_dense<int64_t>(places.shape) &&
                operands.at(2).is_dense<T>(places.shape) &&
                operands.at(3).is_dense<T>({outer, count, inner}),
            "each place needs a weight, and each row of them an output");
    return {[=](const Call& call) {
      const int64_t* all = call.at<int64_t>(1);
      require(
          std::all_of(all, all + count * taps, [&](int64_t at) { return at >= 0 && at < size; }),
          "a place lies outside the input");
      parallel_for(outer * count, inner * taps, [&](int64_t begin, int64_t end, int) {
        for (int64_t line = begin, block = begin / count, item = begin % count; line < end;
             ++line) {
          const T *from = call.at<T>(0) + block * size * inner,
                  *weights = call.at<T>(2) + item * taps;
          const int64_t* at = all + item * taps;
          T* to = call.at<T>(3) + line * inner;
          if (inner == 1) {
            T sum = 0;
            for (int64_t tap = 0; tap < taps; ++tap) sum += weights[tap] * from[at[tap]];
            *to = sum;
          } else {
            std::fill_n(to, inner, T{0});
            for (int64_t tap = 0; tap < taps; ++tap) {
              const T weight = weights[tap], *slice = from + at[tap] * inner;
#pragma omp simd
              for (int64_t index = 0; index < inner; ++index) to[index] += weight * slice[index];
            }
          }
          if (++item == count) item = 0, ++block;
        }
      });
    }};
  });
}

// Both kinds of region pooling take float32 images [batch, height, width, channels], and give
// [regions, rows, columns, channels].
struct Regions {
  int64_t batch, height, width, channels, count, rows, columns;

  Regions(const Operand& images, const Operand& output) {
    require(images.rank() == 4 && images.is_dense<float>(images.shape) && images.size() > 0 &&
                output.rank() == 4 && output.is_dense<float>(output.shape) &&
                output.shape[3] == images.shape[3],
            "expected float32 images");
    batch = images.shape[0], height = images.shape[1], width = images.shape[2];
    channels = images.shape[3], count = output.shape[0];
    rows = output.shape[1], columns = output.shape[2];
  }
  const float* image(const Call& call, int64_t index) const {
    return call.at<float>(0) +
           checked_index(index < 0 ? index - batch : index, batch) * height * width * channels;
  }
};

// The number of samples grows with a region's size, which comes from data.
float checked_coordinate(float value, int64_t size) {
  if (!(std::abs(value) <= 16.0f * size + 1024))
    throw std::out_of_range("the coordinate " + std::to_string(value) +
                            " of a region lies far outside the image");
  return value;
}

// The two pixels around a coordinate, and their weights.
struct Between {
  int64_t place[2] = {};
  float weight[2] = {};

  Between(float at, int64_t size) {
    if (at < -1 || at > size) return;
    at = std::clamp<float>(at, 0, size - 1);
    place[0] = std::min<int64_t>(at, size - 1);
    place[1] = std::min(place[0] + 1, size - 1);
    weight[1] = at - place[0];
    weight[0] = 1 - weight[1];
  }
};

// Operands: images, boxes [regions, 4] as x1 y1 x2 y2, their int64 images [regions], output.
Step region_align(const Operands& operands, const Attributes& attributes) {
  const Regions r(operands.at(0), operands.at(3));
  require(operands[1].is_dense<float>({r.count, 4}) && operands[2].is_dense<int64_t>({r.count}),
          "each region needs four float32 coordinates and the index of its image");
  const float scale = attributes.number("scale");
  const bool half_pixel = attributes.integer("half_pixel"), largest = attributes.integer("largest");
  const int64_t samples = attributes.integer("samples");
  require(samples >= 0 && samples <= 1024, "the sampling ratio must be from 0 to 1024");
  return {[=](const Call& call) {
    float* to = call.at<float>(3);
    for (int64_t region = 0; region < r.count; ++region) {
      const float* image = r.image(call, call.at<int64_t>(2)[region]);
      const int64_t sizes[] = {r.width, r.height}, bins[] = {r.columns, r.rows};
      int64_t grid[2];
      std::vector<Between> points[2];
      for (int axis = 0; axis < 2; ++axis) {
        const auto edge = [&](int index) {
          const float given = call.at<float>(1)[region * 4 + index];
          return checked_coordinate(given * scale - (half_pixel ? 0.5f : 0), sizes[axis]);
        };
        const float start = edge(axis), side = edge(axis + 2) - start;
        const float bin = (half_pixel ? side : std::max(side, 1.0f)) / bins[axis];
        grid[axis] = samples ? samples : std::max<int64_t>(std::ceil(bin), 0);
        for (int64_t index = 0; index < bins[axis]; ++index)
          for (int64_t point = 0; point < grid[axis]; ++point)
            points[axis].emplace_back(start + index * bin + (point + 0.5f) * bin / grid[axis],
                                      sizes[axis]);
      }
      const int64_t total = grid[0] * grid[1];
      for (int64_t bin = 0; bin < r.rows * r.columns; ++bin, to += r.channels) {
        std::fill_n(to, r.channels, largest && total ? std::numeric_limits<float>::lowest() : 0);
        for (int64_t point = 0; point < total; ++point) {
          const Between &y = points[1][bin / r.columns * grid[1] + point / grid[0]],
                        &x = points[0][bin % r.columns * grid[0] + point % grid[0]];
          for (int corner = 0; corner < 4; ++corner) {
            const float* from =
                image + (y.place[corner / 2] * r.width + x.place[corner % 2]) * r.channels;
            const float weight =
                y.weight[corner / 2] * x.weight[corner % 2] / (largest ? 1 : total);
#pragma omp simd
            for (int64_t at = 0; at < r.channels; ++at) {
              const float value = weight * from[at];
              to[at] = !largest ? to[at] + value : value > to[at] ? value : to[at];
            }
          }
        }
      }
    }
  }};
}

// Operands: images, boxes [regions, 5] as image x1 y1 x2 y2, output.
Step region_max(const Operands& operands, const Attributes& attributes) {
  const Regions r(operands.at(0), operands.at(2));
  require(operands[1].is_dense<float>({r.count, 5}), "each region needs five float32 numbers");
  const float scale = attributes.number("scale");
  return {[=](const Call& call) {
    float* to = call.at<float>(2);
    for (int64_t region = 0; region < r.count; ++region) {
      const float* box = call.at<float>(1) + region * 5;
      const float* image = r.image(call, checked_coordinate(box[0], r.batch));
      const auto span = [&](int axis, int64_t size, int64_t bin, int64_t bins) {
        const float start = std::round(checked_coordinate(box[1 + axis] * scale, size)),
                    end = std::round(checked_coordinate(box[3 + axis] * scale, size)),
                    step = std::max(end - start + 1, 1.0f) / bins;
        return std::pair(std::clamp<int64_t>(std::floor(bin * step) + start, 0, size),
                         std::clamp<int64_t>(std::ceil((bin + 1) * step) + start, 0, size));
      };
      for (int64_t bin = 0; bin < r.rows * r.columns; ++bin, to += r.channels) {
        const auto [left, right] = span(0, r.width, bin % r.columns, r.columns);
        const auto [top, bottom] = span(1, r.height, bin / r.columns, r.rows);
        std::fill_n(to, r.channels,
                    left < right && top < bottom ? std::numeric_limits<float>::lowest() : 0);
        for (int64_t y = top; y < bottom; ++y)
          for (int64_t x = left; x < right; ++x) {
            const float* from = image + (y * r.width + x) * r.channels;
#pragma omp simd
            for (int64_t at = 0; at < r.channels; ++at)
              to[at] = from[at] > to[at] ? from[at] : to[at];
          }
      }
    }
  }};
}

const Registration kResample("resample", resample);
const Registration kRegionAlign("region_align", region_align);
const Registration kRegionMax("region_max", region_max);

}  // namespace
}  // namespace corert
