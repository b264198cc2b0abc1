// Winograd's convolution with its products in int16. In each plane, each tile and each filter has a
// scale of its own, so it errs about as much as the direct way.
#include "integer_words.h"
#include "loops.h"
#include "packed_step.h"
#include "winograd.h"

namespace corert::winograd {
namespace {

static_assert(Layer::kRun == kBlockColumns);

template <bool kVnni>
class InWords {
  using Head = Panel<kTileColumns>;
  static constexpr int64_t kRunPanels = Layer::kRun / kTileColumns;

 public:
  explicit InWords(const Layer& layer)
      : layer_(layer),
        patch_{{0}, round_up(layer.channels, 2), layer.channels},
        panel_bytes_(sizeof(Head) + patch_.run * kTileColumns * 2),
        runs_(divide_up(layer.filters, Layer::kRun)) {
    // The weights are read once for each block of tiles, so the larger they are, the larger a
    // block.
    const int64_t most = packed_bytes() <= 400 << 10 ? 30 : 54;
    block_ = round_up(divide_up(layer.tiles, divide_up(layer.tiles, most)), kTileRows);
    floats_stride_ = Layer::plane_stride(layer.channels);
    words_stride_ = 2 * Layer::plane_stride(block_ * patch_.run / 2);
    sums_stride_ = Layer::plane_stride(block_ * Layer::kRun);
  }

  int64_t packed_bytes() const { return runs_ * kPlanes * kRunPanels * panel_bytes_; }
  int64_t thread_bytes() const {
    return round_up(4 * floats_stride_ + kPlanes * (4 * (floats_stride_ + sums_stride_ + block_) +
                                                    2 * words_stride_),
                    64);
  }

  // The panels are [runs of filters, planes, panels in a run].
  void pack(const float* given, char* packed) const {
    const int64_t channels = layer_.channels, depth = patch_.run;
    std::vector<Spill> none;
    for (int64_t first = 0; first < layer_.filters; first += kTileColumns) {
      std::vector weights(
          kPlanes, PanelWeights{std::vector<float>(kTileColumns * depth), depth, depth, channels});
      for (int64_t own = 0; own < std::min<int64_t>(kTileColumns, layer_.filters - first); ++own)
        for (int64_t channel = 0; channel < channels; ++channel) {
          const auto planes = transform_kernel(given + ((first + own) * channels + channel) * 9);
          for (int plane = 0; plane < kPlanes; ++plane)
            weights[plane].column(own)[channel] = planes[plane];
        }
      for (int plane = 0; plane < kPlanes; ++plane)
        Words<kVnni>::pack(weights[plane],
                           *reinterpret_cast<Head*>(packed + panel_at(plane, first)), none);
    }
  }

  void run(const Call& call) const {
    const auto share = [&](int64_t begin, int64_t end, int thread) {
      Work work;
      work.zeros =
          reinterpret_cast<float*>(static_cast<char*>(call.scratch) + thread * thread_bytes());
      work.floats = std::fill_n(work.zeros, floats_stride_, 0.0f);
      work.sums = reinterpret_cast<int32_t*>(work.floats + kPlanes * floats_stride_);
      work.words = reinterpret_cast<int16_t*>(work.sums + kPlanes * sums_stride_);
      work.scales = reinterpret_cast<float*>(work.words + kPlanes * words_stride_);
      for (int64_t task = begin; task < end; ++task) {
        const int64_t first = task / runs_ * block_, filter = task % runs_ * Layer::kRun,
                      count = std::min(block_, layer_.tiles - first);
        for (int64_t tile = 0; (task == begin || filter == 0) && tile < count; ++tile)
          read_tile(call, work, first, tile);
        multiply(call.at<char>(1), work, count, filter);
        write_tiles(call, work, first, count, filter);
      }
    };
    parallel_for(divide_up(layer_.tiles, block_) * runs_, kPlanes * block_ * patch_.run, share);
  }

 private:
  struct Work {
    float *zeros, *floats;  // One pixel of padding, and one tile's planes.
    int32_t* sums;          // [planes, tiles, a run of filters]
    int16_t* words;         // [planes, tiles, channels]
    float* scales;          // [tiles, planes]
  };

  int64_t panel_at(int64_t plane, int64_t filter) const {
    return ((filter / Layer::kRun * kPlanes + plane) * kRunPanels +
            filter % Layer::kRun / kTileColumns) *
           panel_bytes_;
  }

  void read_tile(const Call& call, const Work& work, int64_t first, int64_t tile) const {
    layer_.gather(call.at<float>(0), work.zeros, layer_.tile_at(first + tile), work.floats,
                  floats_stride_);
    scale_rows(
        kPlanes, layer_.channels,
        [&](int64_t plane) { return work.floats + plane * floats_stride_; },
        [&](int64_t plane, float scale) {
          work.scales[tile * kPlanes + plane] = scale;
          return work.words + plane * words_stride_ + tile * patch_.run;
        });
  }

  void multiply(const char* packed, const Work& work, int64_t count, int64_t filter) const {
    const int64_t columns = std::min(Layer::kRun, layer_.filters - filter);
    for (int plane = 0; plane < kPlanes; ++plane)
      for (int64_t column = 0; column < columns; column += kTileColumns)
        Words<kVnni>::multiply_rows(
            work.words + plane * words_stride_, count, patch_,
            *reinterpret_cast<const Head*>(packed + panel_at(plane, filter + column)),
            columns - column, work.sums + plane * sums_stride_ + column);
  }

  void write_tiles(const Call& call, const Work& work, int64_t first, int64_t count,
                   int64_t filter) const {
    alignas(64) float scales[kPlanes][Layer::kRun];
    for (int plane = 0; plane < kPlanes; ++plane)
      for (int64_t at = 0; at < Layer::kRun; at += kTileColumns)
        std::copy_n(
            reinterpret_cast<const Head*>(call.at<char>(1) + panel_at(plane, filter + at))->scales,
            kTileColumns, scales[plane] + at);
    for (int64_t tile = 0; tile < count; ++tile)
      layer_.scatter(call, layer_.tile_at(first + tile), filter,
                     [&, sums = work.sums + tile * Layer::kRun, stride = sums_stride_,
                      own = work.scales + tile * kPlanes](int plane, int64_t at) {
                       return __builtin_convertvector(load<Integers>(sums + plane * stride + at),
                                                      Floats) *
                              load(scales[plane] + at) * own[plane];
                     });
  }

  Layer layer_;
  Patch patch_;
  int64_t panel_bytes_, runs_, block_, floats_stride_, words_stride_, sums_stride_;
};

Step in_words(const Operands& operands, const Attributes& attributes) {
  return with_vnni(attributes, [&](auto vnni) {
    return packed_step<float>(InWords<vnni.value>(Layer::of(operands, attributes)), attributes,
                              "corert:int16", "int16 winograd " + std::to_string(kTileColumns));
  });
}

const Registration kWinograd("int16_winograd", in_words);

}  // namespace
}  // namespace corert::winograd
