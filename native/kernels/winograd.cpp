// Winograd's convolution in float32.
#include "winograd.h"

#include "loops.h"

namespace corert::winograd {
namespace {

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
  // With many blocks each thread takes whole ones. With few, the threads share each stage.
  const bool whole_blocks = divide_up(tiles, block) >= 4 * threads;

  const auto run = [=](const Call& call) {
    float* zeros = static_cast<float*>(call.scratch);
    std::fill_n(zeros, zeros_size, 0.0f);
    const auto blocks = [&](int64_t begin, int64_t end, int thread) {
      float* transformed = zeros + zeros_size + thread * work_size;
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
          for (int64_t filter = 0; filter < kernel.filters; filter += Layer::kRun)
            kernel.scatter(call, kernel.tile_at(first + tile), filter, [=](int plane, int64_t at) {
              return load(products + plane * out_stride + tile * filters + filter + at);
            });
        });
      }
    };
    parallel_for(divide_up(tiles, block), whole_blocks ? work_size : 0, blocks);
  };
  const auto pack = [=](const void* given, void* packed) {
    for (int64_t first = 0; first < kernel.filters; first += kTileColumns)
      for (int64_t channel = 0; channel < channels; ++channel)
        for (int64_t filter = first; filter < std::min(first + kTileColumns, kernel.filters);
             ++filter) {
          const auto planes = transform_kernel(static_cast<const float*>(given) +
                                               (filter * channels + channel) * 9);
          for (int plane = 0; plane < kPlanes; ++plane)
            static_cast<float*>(
                packed)[plane * channels * filters + panel_offset(channel, filter, channels)] =
                planes[plane];
        }
  };
  return {
      run,
      (zeros_size + (whole_blocks ? threads : 1) * work_size) * 4,
      "",
      {"winograd panels " + std::to_string(kTileColumns), kPlanes * channels * filters * 4, pack}};
}

const Registration kWinograd("winograd", in_floats);

}  // namespace
}  // namespace corert::winograd
