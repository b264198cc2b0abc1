// Winograd's convolution in float32.
//
// The transforms spread a pixel's rounding error over its whole tile, and NaN too. So a tile whose
// outputs differ too much in size, or are not finite, is computed again in the direct way.
#include "winograd.h"

#include <limits>

#include "loops.h"

namespace corert::winograd {
namespace {

constexpr int kTaps = 9, kPixels = kOutputs * kOutputs;
// Every output of a tile errs by up to about 2e-6 of the largest, taken as vectors over filters.
constexpr float kMostSpread = 32;

bool is_even(const Layer& kernel, Layer::Place tile, const Layer::Pixels& pixels, int64_t count) {
  alignas(64) float squares[kPixels];
  for (int first = 0; first < kPixels; first += kLanes) {
    Floats sums[kLanes] = {};
    for (int64_t at = 0; at < count; at += kLanes)
#pragma GCC unroll 16
      for (int lane = 0; lane < kLanes; ++lane) {
        const Floats x = load(pixels[(first + lane) / kOutputs][(first + lane) % kOutputs] + at);
        sums[lane] += x * x;
      }
    store(squares + first, fold_each(sums, [](Floats a, Floats b) { return a + b; }));
  }
  // Outputs past the edge are not kept, but they show an outlier as well as any.
  const int64_t rows = kernel.output_height - tile.y, columns = kernel.output_width - tile.x;
  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  float total = 0, most = 0, least = kInfinity;
#pragma omp simd reduction(+ : total) reduction(max : most) reduction(min : least)
  for (int at = 0; at < kPixels; ++at) {
    const bool kept = at / kOutputs < rows && at % kOutputs < columns;
    total += squares[at];
    most = std::max(most, squares[at]);
    least = std::min(least, kept ? squares[at] : kInfinity);
  }
  return total < kInfinity && most <= least * (kMostSpread * kMostSpread);
}

// `panels` holds the plain weights of `count` filters, and `patches` has room for a tile's windows.
[[gnu::noinline]] void convolve_directly(const Layer& kernel, Layer::Place tile, const float* input,
                                         const float* zeros, const float* panels, int64_t count,
                                         float* patches, Layer::Pixels& pixels) {
  float* next = patches;
  for (int at = 0; at < kPixels; ++at)
    for (int tap = 0; tap < kTaps; ++tap)
      next = std::copy_n(
          kernel.pixel(input, zeros, tile, at / kOutputs + tap / 3, at % kOutputs + tap % 3),
          kernel.channels, next);
  const int64_t depth = kTaps * kernel.channels;
  multiply_panels({patches, depth}, panels, {reinterpret_cast<float*>(pixels), Layer::kRun},
                  kPixels, round_up(count, kLanes), depth);
}

Step in_floats(const Operands& operands, const Attributes& attributes) {
  const Layer kernel = Layer::of(operands, attributes);
  const int64_t channels = kernel.channels, filters = round_up(kernel.filters, kTileColumns),
                tiles = kernel.tiles, threads = omp_get_max_threads();
  // The weights are read once for each block of tiles, so the larger they are, the larger a block.
  const int64_t most = channels * filters <= 64 * 64 ? 24 : 72;
  const int64_t block = round_up(divide_up(tiles, divide_up(tiles, most)), kTileRows);
  const int64_t in_stride = Layer::plane_stride(block * channels),
                out_stride = Layer::plane_stride(block * filters),
                zeros_size = round_up(channels, 16), work_size = kPlanes * (in_stride + out_stride);
  const int64_t patches_size = kPixels * kTaps * channels;
  const int64_t plain_start = kPlanes * channels * filters;  // Among the packed weights.
  // With many blocks each thread takes whole ones. With few, the threads share each stage.
  const bool whole_blocks = divide_up(tiles, block) >= 4 * threads;

  const auto run = [=](const Call& call) {
    float* zeros = static_cast<float*>(call.scratch);
    float* patches = std::fill_n(zeros, zeros_size, 0.0f);
    const auto blocks = [&](int64_t begin, int64_t end, int thread) {
      float* transformed = patches + threads * patches_size + thread * work_size;
      float* products = transformed + kPlanes * in_stride;
      const auto stage = [&](int64_t count, const auto& body) {
        parallel_for(count, whole_blocks ? 0 : block * channels,
                     [&](int64_t from, int64_t to, int) {
                       for (int64_t index = from; index < to; ++index) body(index);
                     });
      };
      for (int64_t first = begin * block; first < std::min(end * block, tiles); first += block) {
        const int64_t count = std::min(block, tiles - first);
        stage(count, [&](int64_t tile) {
          kernel.gather(call.at<float>(0), zeros, kernel.tile_at(first + tile),
                        transformed + tile * channels, in_stride);
        });
        stage(kPlanes, [&](int64_t plane) {
          multiply_panels({transformed + plane * in_stride, channels},
                          call.at<float>(1) + plane * channels * filters,
                          {products + plane * out_stride, filters}, count,
                          round_up(kernel.filters, kLanes), channels);
        });
        stage(count, [&](int64_t tile) {
          const Layer::Place place = kernel.tile_at(first + tile);
          for (int64_t filter = 0; filter < kernel.filters; filter += Layer::kRun) {
            const auto product = [=](int plane, int64_t at) {
              return load(products + plane * out_stride + tile * filters + filter + at);
            };
            kernel.scatter(call, place, filter, product, [&](Layer::Pixels& pixels, int64_t run) {
              if (is_even(kernel, place, pixels, run)) return;
              convolve_directly(kernel, place, call.at<float>(0), zeros,
                                call.at<float>(1) + plain_start + filter * kTaps * channels, run,
                                patches + omp_get_thread_num() * patches_size, pixels);
            });
          }
        });
      }
    };
    parallel_for(divide_up(tiles, block), whole_blocks ? work_size : 0, blocks);
  };
  const auto pack = [=](const void* given, void* packed) {
    float* target = static_cast<float*>(packed);
    for (int64_t first = 0; first < kernel.filters; first += kTileColumns)
      for (int64_t channel = 0; channel < channels; ++channel)
        for (int64_t filter = first; filter < std::min(first + kTileColumns, kernel.filters);
             ++filter) {
          const float* taps =
              static_cast<const float*>(given) + (filter * channels + channel) * kTaps;
          const auto planes = transform_kernel(taps);
          for (int plane = 0; plane < kPlanes; ++plane)
            target[plane * channels * filters + panel_offset(channel, filter, channels)] =
                planes[plane];
          for (int tap = 0; tap < kTaps; ++tap)
            target[plain_start + panel_offset(tap * channels + channel, filter, kTaps * channels)] =
                taps[tap];
        }
  };
  return {run,
          (zeros_size + threads * patches_size + (whole_blocks ? threads : 1) * work_size) * 4,
          "",
          {"winograd and plain panels " + std::to_string(kTileColumns),
           (kPlanes + kTaps) * channels * filters * 4, pack}};
}

const Registration kWinograd("winograd", in_floats);

}  // namespace
}  // namespace corert::winograd
