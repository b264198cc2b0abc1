// A dense layer or a convolution that passes over its input's zeros. After a ReLU, those are half
// of the values or more. It has the operands of oneDNN's layers.
//
// A row of the product is one output position. Its sums stay in registers while each input that is
// not zero multiplies one line of weights, which has to come from the first-level cache.
#include <bit>
#include <cmath>
#include <utility>

#include "epilogue.h"
#include "loops.h"

namespace corert {
namespace {

// A panel's lines for one block of inputs fill at most 32 KB, for the first-level cache.
constexpr int64_t kBlockInputs = 64;
constexpr int kMostVectors = kLanes == 16 ? 8 : 12;
// A block of rows keeps its inputs in the second-level cache, if that leaves it rows enough.
constexpr int64_t kCachedFloats = 56 << 10, kLeastRows = 49, kMostRows = 112;

// One block of inputs, for a block of rows and a panel.
struct Pass {
  const float* const* pixels;  // Where each row's channels start.
  const uint64_t* present;     // For each row, a bit for each input that counts.
  int64_t first_input;
  const float* lines;
  Matrix before, after;  // The sums. Their stride is that of the lines.
  int64_t fetches;       // Cache lines of the next pass's weights, for each row to start fetching.
};

template <int kVectors>
[[gnu::noinline]] void run_pass(const Pass& given, const Block& block, const Epilogue* ending,
                                const Call& call) {
  const Pass pass = given;
  const float* ahead = pass.lines + kBlockInputs * pass.after.stride;
  for (int64_t row = 0; row < block.rows; ++row) {
    for (int64_t line = 0; line < pass.fetches; ++line, ahead += 16) fetch(ahead);
    if (ending)
      ending->prefetch(call, {block.first_row + row, 1, block.first_column, block.columns});
    const float* inputs = pass.pixels[row] + pass.first_input;
    Floats sums[kVectors];
#pragma GCC unroll 16
    for (int vector = 0; vector < kVectors; ++vector)
      sums[vector] = load(pass.before.row(row) + vector * kLanes);
    for (uint64_t left = pass.present[row]; left; left &= left - 1) {
      const uint64_t input = std::countr_zero(left);
      const Floats factor = splat(inputs[input]);
      const float* line = pass.lines + input * pass.after.stride;
      asm("" : "+r"(line));  // On Intel's cores, an indexed address would split each multiply-add.
#pragma GCC unroll 16
      for (int vector = 0; vector < kVectors; ++vector)
        sums[vector] += factor * load(line + vector * kLanes);
    }
#pragma GCC unroll 16
    for (int vector = 0; vector < kVectors; ++vector)
      store(pass.after.row(row) + vector * kLanes, sums[vector]);
  }
}

constexpr auto kPasses = []<int... kIndex>(std::integer_sequence<int, kIndex...>) {
  return std::array{run_pass<kIndex + 1>...};
}(std::make_integer_sequence<int, kMostVectors>());

uint64_t nonzero_bits(const float* inputs, int64_t count) {
  uint64_t bits = 0;
  int64_t at = 0;
#pragma GCC unroll 16
  for (; at + kLanes <= std::min(count, kBlockInputs); at += kLanes)
    bits |= uint64_t{bits_of(load(inputs + at) != 0)} << at;
  for (; at < count; ++at) bits |= uint64_t{inputs[at] != 0} << at;
  return bits;
}

class Sparse {
 public:
  Sparse(const Operands& operands, const Attributes& attributes)
      : epilogue_(operands, attributes),
        input_(operands[0]),
        weights_(operands[1]),
        output_(operands[3]) {
    require(input_.is<float>() && channels_innermost(input_) && weights_.is<float>() &&
                weights_.size() > 0 && weights_.rank() == input_.rank() && input_.rank() <= 5 &&
                output_.rank() == input_.rank() && output_.shape[0] == input_.shape[0] &&
                weights_.shape[0] == output_.shape[1] && weights_.shape[1] == input_.shape[1],
            "the input, the weights and the output do not fit each other");
    if (input_.rank() > 2) {
      strides_ = attributes.integers("strides");
      dilations_ = attributes.integers("dilations");
      before_ = attributes.integers("before");
    }
    for (const Dims& each : {strides_, dilations_, before_})
      require(each.size() + 2 == input_.rank(), "a window needs one number for each axis");
    channels_ = input_.shape[1];
    width_ = output_.shape[1];
    rows_ = output_.size() / width_;
    taps_ = weights_.size() / (width_ * channels_);
    blocks_ = divide_up(channels_, kBlockInputs);
    panels_ = divide_up(width_, kMostVectors * kLanes);
    columns_ = round_up(divide_up(width_, panels_), std::max(kLanes, 16));
    panels_ = divide_up(width_, columns_);
    const int64_t most = std::clamp(kCachedFloats / channels_, kLeastRows, kMostRows);
    block_rows_ = divide_up(rows_, divide_up(rows_, most));
  }

  int64_t columns() const { return columns_; }

  // The lines are [panels, taps, channels, columns]. A last value says whether all are finite.
  int64_t packed_floats() const { return panels_ * taps_ * channels_ * columns_ + 1; }

  void pack(const float* given, float* packed) const {
    bool finite = true;
    for (int64_t first = 0; first < width_; first += columns_)
      for (int64_t tap = 0; tap < taps_; ++tap) {
        const Place place = place_of(tap, weights_);
        const float* source = given;
        for (size_t axis = 2; axis < weights_.rank(); ++axis)
          source += place[axis] * weights_.strides[axis];
        for (int64_t channel = 0; channel < channels_; ++channel, packed += columns_)
          for (int64_t at = 0; at < std::min(columns_, width_ - first); ++at) {
            packed[at] = source[(first + at) * weights_.strides[0] + channel * weights_.strides[1]];
            finite &= std::isfinite(packed[at]);
          }
      }
    *packed = finite;
  }

  int64_t scratch_bytes() const {
    return round_up(block_rows_ * (4 * columns_ + 8 * taps_ * (blocks_ + 1)), 64);
  }

  void run(const Call& call) const {
    const auto share = [&](int64_t begin, int64_t end, int thread) {
      char* scratch = static_cast<char*>(call.scratch) + thread * scratch_bytes();
      const Matrix sums{reinterpret_cast<float*>(scratch), columns_};
      auto* present = reinterpret_cast<uint64_t*>(sums.row(block_rows_));
      auto* pixels = reinterpret_cast<const float**>(present + taps_ * blocks_ * block_rows_);
      for (int64_t task = begin; task < end; ++task) {
        const int64_t first = task / panels_ * block_rows_, column = task % panels_ * columns_;
        const Block block{first, std::min(block_rows_, rows_ - first), column,
                          std::min(columns_, width_ - column)};
        if (task == begin || column == 0) survey(call, block, pixels, present);
        multiply(call, block, pixels, present, sums);
        epilogue_.finish(call, sums, block);
      }
    };
    parallel_for(divide_up(rows_, block_rows_) * panels_, block_rows_ * taps_ * channels_, share);
  }

 private:
  using Place = std::array<int64_t, 5>;  // By a tensor's axes. That of the channels is not used.

  static Place place_of(int64_t position, const Operand& operand) {
    Place place{};
    for (size_t axis = operand.rank() - 1; axis >= 2; position /= operand.shape[axis--])
      place[axis] = position % operand.shape[axis];
    place[0] = position;
    return place;
  }

  // Fills `pixels` [taps, rows] and `present` [taps, blocks, rows]. Padding does not count. Zero
  // does if a weight is not finite, since their product is NaN.
  void survey(const Call& call, const Block& block, const float** pixels, uint64_t* present) const {
    const bool finite = call.at<float>(1)[packed_floats() - 1];
    for (int64_t tap = 0; tap < taps_; ++tap, present += blocks_ * block.rows) {
      const Place in_kernel = place_of(tap, weights_);
      Place place = place_of(block.first_row, output_);
      for (int64_t row = 0; row < block.rows; ++row, advance(place)) {
        const int64_t offset = pixel_offset(place, in_kernel);
        const float* pixel = *pixels++ = call.at<float>(0) + std::max<int64_t>(offset, 0);
        for (int64_t index = 0; index < blocks_; ++index) {
          const int64_t first = index * kBlockInputs,
                        count = std::min(kBlockInputs, channels_ - first);
          present[index * block.rows + row] = offset < 0 ? 0
                                              : finite   ? nonzero_bits(pixel + first, count)
                                                         : ~0ull >> (64 - count);
        }
      }
    }
  }

  void advance(Place& place) const {
    for (size_t axis = output_.rank() - 1; axis >= 2; place[axis--] = 0)
      if (++place[axis] < output_.shape[axis]) return;
    ++place[0];
  }

  // Negative in the padding.
  int64_t pixel_offset(const Place& place, const Place& in_kernel) const {
    int64_t offset = place[0] * input_.strides[0];
    for (size_t axis = 2; axis < input_.rank(); ++axis) {
      const int64_t at = place[axis] * strides_[axis - 2] - before_[axis - 2] +
                         in_kernel[axis] * dilations_[axis - 2];
      if (at < 0 || at >= input_.shape[axis]) return -1;
      offset += at * input_.strides[axis];
    }
    return offset;
  }

  void multiply(const Call& call, const Block& block, const float* const* pixels,
                const uint64_t* present, Matrix sums) const {
    alignas(64) static constexpr float kZeros[kMostVectors * kLanes] = {};
    const auto run_pass = kPasses[divide_up(block.columns, kLanes) - 1];
    const float* lines = call.at<float>(1) + block.first_column * taps_ * channels_;
    const bool cached = packed_floats() <= kCachedFloats;
    Pass pass{pixels,
              present,
              0,
              lines,
              {const_cast<float*>(kZeros), 0},
              sums,
              cached ? 0 : divide_up(kBlockInputs * columns_ / 16, block.rows)};
    for (int64_t tap = 0; tap < taps_; ++tap, pass.pixels += block.rows)
      for (int64_t index = 0; index < blocks_; ++index, pass.present += block.rows) {
        pass.first_input = index * kBlockInputs;
        pass.lines = lines + (tap * channels_ + pass.first_input) * columns_;
        run_pass(pass, block, tap == taps_ - 1 && index == blocks_ - 1 ? &epilogue_ : nullptr,
                 call);
        pass.before = sums;
      }
  }

  Epilogue epilogue_;
  Operand input_, weights_, output_;
  Dims strides_, dilations_, before_;
  int64_t channels_, width_, rows_, taps_, blocks_, panels_, columns_, block_rows_;
};

Step sparse(const Operands& operands, const Attributes& attributes) {
  const Sparse layer(operands, attributes);
  return {[=](const Call& call) { layer.run(call); },
          omp_get_max_threads() * layer.scratch_bytes(),
          "",
          {"sparse panels " + std::to_string(layer.columns()), layer.packed_floats() * 4,
           [=](const void* given, void* packed) {
             layer.pack(static_cast<const float*>(given), static_cast<float*>(packed));
           }}};
}

const Registration kSparse("sparse", sparse);

}  // namespace
}  // namespace corert
