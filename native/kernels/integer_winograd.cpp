// A 3x3 convolution of 8-bit integers by Winograd's F(4x4, 3x3): a quarter of the multiplications.
//
// With whole coefficients the transformed inputs and weights fit int16, and the result comes out
// times 576, modulo 2^32. So it is exact, if no sum of the convolution can reach 2^25 in size.
//
// The operands are those of the integer product, but that the weights are int8 [columns, 3, 3,
// channels], and the input is uint8 [items, 1, height, width, channels], padded to whole tiles.
#include "integer_output.h"
#include "integer_words.h"
#include "loops.h"
#include "packed_step.h"

namespace corert {
namespace {

constexpr int kSide = 4, kSpan = 6, kPoints = kSpan * kSpan,
              kBlockTiles = (kLanes == 16 ? 6 : 3) * kTileRows;
constexpr int kChannelGrain = kShortLanes;

// Each of these maps the values that lie `step` apart, in place.
void transform_inputs(Shorts* x, int step) {
  const Shorts a = x[0], b = x[step], c = x[2 * step], d = x[3 * step], e = x[4 * step],
               f = x[5 * step];
  const Shorts even = e - (c << 2), odd = d - (b << 2), near = e - c, far = (d - b) << 1;
  x[0] = ((a - c) << 2) + near;
  x[step] = even + odd;
  x[2 * step] = even - odd;
  x[3 * step] = near + far;
  x[4 * step] = near - far;
  x[5 * step] = f - d - (far << 1);
}

// The usual coefficients times 24. The last would leave int16, so the outputs' transform doubles
// it.
void transform_weights(int* x, int step) {
  const int a = x[0], b = x[step], c = x[2 * step];
  const int points[] = {
      6 * a, -4 * (a + b + c), -4 * (a - b + c), a + 2 * b + 4 * c, a - 2 * b + 4 * c, 12 * c};
  for (int index = 0; index < kSpan; ++index) x[index * step] = points[index];
}

void transform_outputs(Integers* x, int step) {
  const Integers near_sum = x[step] + x[2 * step], near_difference = x[step] - x[2 * step],
                 far_sum = x[3 * step] + x[4 * step], far_difference = x[3 * step] - x[4 * step];
  x[0] += near_sum + far_sum;
  x[step] = near_difference + (far_difference << 1);
  x[2 * step] = near_sum + (far_sum << 2);
  x[3 * step] = near_difference + (far_difference << 3) + (x[5 * step] << 1);
}

Integers divided_by_576(Integers x) {
  constexpr int32_t kInverseOfNine = 0x38e38e39;
  return x * kInverseOfNine >> 6;
}

Shorts widened(const uint8_t* levels) {
#if defined(__AVX512F__)
  return reinterpret_cast<Shorts>(_mm512_cvtepu8_epi16(load<__m256i>(levels)));
#elif defined(__AVX2__) && !defined(CORERT_LANES)
  return reinterpret_cast<Shorts>(_mm256_cvtepu8_epi16(load<__m128i>(levels)));
#else
  using Levels = uint8_t __attribute__((vector_size(kChannelGrain)));
  return __builtin_convertvector(load<Levels>(levels), Shorts);
#endif
}

template <bool kVnni>
class Winograd {
  using Head = Panel<kTileColumns>;

 public:
  Winograd(const Operands& operands, const Attributes& attributes)
      : output_(operands, attributes), input_(operands[0]), weights_(operands[1]) {
    const Operand& output = operands[3];
    require(output.rank() == 4 && input_.rank() == 5, "it takes two spatial axes");
    height_ = output.shape[2], width_ = output.shape[3], columns_ = output.shape[1];
    down_ = divide_up(height_, kSide), across_ = divide_up(width_, kSide);
    channels_ = input_.shape[4], tiles_ = output.shape[0] * down_ * across_;
    require(input_.is_dense<uint8_t>(
                {output.shape[0], 1, down_ * kSide + 2, across_ * kSide + 2, channels_}) &&
                weights_.is<int8_t>() && weights_.shape == Dims{columns_, 3, 3, channels_} &&
                channels_ >= kChannelGrain && channels_ % 2 == 0,
            "the input, the weights and the output do not fit each other");
    patch_ = {{0}, channels_, channels_};
    point_words_ = kBlockTiles * channels_ + 32;  // Not a power of two, for the cache's sake.
    panel_bytes_ = sizeof(Head) + kTileColumns * channels_ * 2;
    block_bytes_ = 4 * kBlockColumns + kPoints * kBlockPanels * panel_bytes_;
  }

  int64_t packed_bytes() const { return divide_up(columns_, kBlockColumns) * block_bytes_; }
  int64_t thread_bytes() const { return kPoints * (kPointSums * 4 + point_words_ * 2); }

  // For each block of columns: their totals, and then the panels of each point.
  void pack(const int8_t* given, char* packed) const {
    const Dims& strides = weights_.strides;
    for (int64_t column = 0; column < columns_; ++column) {
      auto* totals = reinterpret_cast<int32_t*>(packed + column / kBlockColumns * block_bytes_);
      const int64_t own = column % kBlockColumns;
      auto* panel = reinterpret_cast<int16_t*>(reinterpret_cast<char*>(totals + kBlockColumns) +
                                               own / kTileColumns * panel_bytes_ + sizeof(Head));
      for (int64_t channel = 0; channel < channels_; ++channel) {
        int x[kPoints];
        for (int tap = 0; tap < 9; ++tap)
          totals[own] += x[tap / 3 * kSpan + tap % 3] =
              given[column * strides[0] + tap / 3 * strides[1] + tap % 3 * strides[2] +
                    channel * strides[3]];
        for (int line = 0; line < 3; ++line) transform_weights(x + line * kSpan, 1);
        for (int line = 0; line < kSpan; ++line) transform_weights(x + line, kSpan);
        for (int point = 0; point < kPoints; ++point)
          panel[point * kBlockPanels * panel_bytes_ / 2 +
                (channel / 2 * kTileColumns + own % kTileColumns) * 2 + channel % 2] = x[point];
      }
    }
  }

  void run(const Call& call) const {
    const int64_t blocks = divide_up(columns_, kBlockColumns);
    const auto share = [&](int64_t begin, int64_t end, int thread) {
      auto* sums =
          reinterpret_cast<int32_t*>(static_cast<char*>(call.scratch) + thread * thread_bytes());
      auto* words = reinterpret_cast<int16_t*>(sums + kPoints * kPointSums);
      for (int64_t task = begin; task < end; ++task) {
        const int64_t first = task / blocks * kBlockTiles, block = task % blocks,
                      count = std::min<int64_t>(kBlockTiles, tiles_ - first),
                      columns = std::min<int64_t>(kBlockColumns, columns_ - block * kBlockColumns);
        for (int64_t tile = 0; (task == begin || block == 0) && tile < count; ++tile)
          read_tile(call.at<uint8_t>(0), first + tile, words + tile * channels_);
        const auto* totals = reinterpret_cast<int32_t*>(call.at<char>(1) + block * block_bytes_);
        multiply(words, count, reinterpret_cast<const char*>(totals + kBlockColumns), columns,
                 sums);
        ColumnFactors factors;
        std::copy_n(totals, kBlockColumns, factors.totals);
        std::fill_n(factors.scales, kBlockColumns, 1.0f);
        output_.scale_columns(call, block * kBlockColumns, columns, factors);
        for (int64_t tile = 0; tile < count; ++tile)
          write_tile(call, first + tile, sums + tile * kBlockColumns, block * kBlockColumns,
                     columns, factors);
      }
    };
    parallel_for(divide_up(tiles_, kBlockTiles) * blocks, kPoints * kBlockTiles * channels_, share);
  }

 private:
  static constexpr int64_t kBlockPanels = kBlockColumns / kTileColumns,
                           kPointSums = kBlockTiles * kBlockColumns + 16;

  struct Place {
    int64_t item, y, x;
  };

  Place place_of(int64_t tile) const {
    return {tile / across_ / down_, tile / across_ % down_ * kSide, tile % across_ * kSide};
  }

  [[gnu::flatten]] void read_tile(const uint8_t* input, int64_t tile, int16_t* words) const {
    const auto [item, y, x] = place_of(tile);
    const int64_t channels = channels_, line = input_.shape[3] * channels, stride = point_words_;
    input += (item * input_.shape[2] + y) * line + x * channels;
    for (int64_t next = 0; next < channels; next += kChannelGrain) {
      const int64_t channel = std::min(next, channels - kChannelGrain);
      Shorts values[kPoints];
      for (int row = 0; row < kSpan; ++row) {
        for (int at = 0; at < kSpan; ++at)
          values[row * kSpan + at] = widened(input + row * line + at * channels + channel);
        transform_inputs(values + row * kSpan, 1);
      }
      for (int at = 0; at < kSpan; ++at) {
        transform_inputs(values + at, kSpan);
        for (int point = at; point < kPoints; point += kSpan)
          store(words + point * stride + channel, values[point]);
      }
    }
  }

  void multiply(const int16_t* words, int64_t count, const char* weights, int64_t columns,
                int32_t* sums) const {
    for (int point = 0; point < kPoints; ++point)
      for (int64_t column = 0; column < columns; column += kTileColumns)
        Words<kVnni>::multiply_rows(
            words + point * point_words_, count, patch_,
            *reinterpret_cast<const Head*>(
                weights + (point * kBlockPanels + column / kTileColumns) * panel_bytes_),
            columns - column, sums + point * kPointSums + column);
  }

  [[gnu::flatten]] void write_tile(const Call& call, int64_t tile, const int32_t* sums,
                                   int64_t first_column, int64_t columns,
                                   const ColumnFactors& factors) const {
    alignas(64) int32_t results[kSide][kSide * kBlockColumns];
    for (int64_t column = 0; column < columns; column += kLanes) {
      Integers values[kPoints];
      for (int at = 0; at < kSpan; ++at) {
        for (int point = at; point < kPoints; point += kSpan)
          values[point] = load<Integers>(sums + point * kPointSums + column);
        transform_outputs(values + at, kSpan);
      }
      for (int row = 0; row < kSide; ++row) {
        transform_outputs(values + row * kSpan, 1);
        for (int at = 0; at < kSide; ++at)
          store(results[row] + at * kBlockColumns + column,
                divided_by_576(values[row * kSpan + at]));
      }
    }
    const auto [item, y, x] = place_of(tile);
    RowFactors rows[kSide];
    std::fill_n(rows, kSide, output_.factors_of(call, item));
    for (int64_t row = 0; row < std::min<int64_t>(kSide, height_ - y); ++row)
      output_.finish(call, results[row],
                     {(item * height_ + y + row) * width_ + x, std::min<int64_t>(kSide, width_ - x),
                      first_column, columns},
                     factors, rows);
  }

  IntegerOutput output_;
  Operand input_, weights_;
  Patch patch_;
  int64_t height_, width_, columns_, channels_, down_, across_, tiles_, point_words_, panel_bytes_,
      block_bytes_;
};

Step int8_winograd(const Operands& operands, const Attributes& attributes) {
  return with_vnni(attributes, [&](auto vnni) {
    return packed_step<int8_t>(Winograd<vnni.value>(operands, attributes), attributes,
                               "corert:int8", "int8 winograd " + std::to_string(kTileColumns));
  });
}

const Registration kWinograd("int8_winograd", int8_winograd);

}  // namespace
}  // namespace corert
