// What becomes of an integer product's sums: floats, 8-bit levels, or int32.
#pragma once

#include <optional>

#include "epilogue.h"
#include "integer_tiles.h"

namespace corert {

// The columns' part of a `Scaling`.
struct ColumnFactors {
  alignas(64) float scales[kBlockColumns] = {};
  alignas(64) int32_t totals[kBlockColumns] = {};
};

// The last four operands are these, or none: a scale for each column, a scale and a zero point for
// each item of the input, and an 8-bit residual.
//
// 8-bit outputs lie on the attribute `grid`. With a residual, the layer's result is first rounded
// to `inner_grid`, if there is one, and then the residual, which lies on `residual_grid`, is added.
class IntegerOutput {
 public:
  IntegerOutput(const Operands& operands, const Attributes& attributes)
      : column_scales_(operands.size() - 4), residual_(operands.size() - 1) {
    require(operands.size() >= 8 && operands[0].rank() > 0, "operands are missing");
    const Operand &output = operands[kOutput], &columns = operands[column_scales_],
                  &scales = operands[column_scales_ + 1], &zeros = operands[column_scales_ + 2],
                  &other = operands[residual_];
    require(channels_innermost(output), "the output must be channels-last");
    channels_ = output.shape[1];
    const Dims items{operands[0].shape[0]};
    require((!columns.present() || columns.is_dense<float>({channels_})) &&
                (!scales.present() || (scales.is<float>() && scales.shape == items)) &&
                (!zeros.present() || (zeros.is<uint8_t>() && zeros.shape == items)),
            "scales are float32 and zero points uint8, one for each column or item");
    scale_stride_ = scales.present() ? scales.strides[0] : 0;
    zero_stride_ = zeros.present() ? zeros.strides[0] : 0;
    if (output.is<int32_t>()) return;
    if (output.is<float>() || !attributes.texts("post").empty() || scale_stride_ || zero_stride_)
      epilogue_.emplace(operands, attributes);
    if (output.is<float>()) return;
    require(holds_bytes(output), "the output must be float32, int32 or of 8 bits");
    require(!operands[kBias].present() || operands[kBias].is_dense<float>({channels_}),
            "the bias needs one value for each channel");
    grid_ = Grid::of(attributes.numbers("grid"));
    if (!other.present()) return;
    require(holds_bytes(other) && other.shape == output.shape && channels_innermost(other),
            "the residual must be laid out as the output");
    flip_ = other.is<int8_t>() ? 128 : 0;
    residual_grid_ = Grid::of(attributes.numbers("residual_grid"));
    if (const auto inner = attributes.numbers("inner_grid"); !inner.empty())
      inner_ = Grid::of(inner);
  }

  RowFactors factors_of(const Call& call, int64_t item) const {
    const float* scales = call.at<float>(column_scales_ + 1);
    const uint8_t* zeros = call.at<uint8_t>(column_scales_ + 2);
    return {scales ? scales[item * scale_stride_] : 1, zeros ? zeros[item * zero_stride_] : 0};
  }

  void scale_columns(const Call& call, int64_t first, int64_t count, ColumnFactors& factors) const {
    const float* scales = call.at<float>(column_scales_);
    for (int64_t column = 0; scales && column < count; ++column)
      factors.scales[column] *= scales[first + column];
  }

  void prefetch(const Call& call, const Block& block) const {
    if (!grid_) return epilogue_ ? epilogue_->prefetch(call, block) : void();
    for (const size_t operand : {kOutput, residual_})
      for (int64_t row = 0; row < block.rows && call.data[operand]; ++row)
        fetch(call.at<char>(operand) + start(block) + row * channels_);
  }

  // `tile` has rows of kBlockColumns sums, and is overwritten.
  [[gnu::flatten]] void finish(const Call& call, int32_t* tile, const Block block,
                               const ColumnFactors& columns, const RowFactors* rows) const {
    if (epilogue_) {
      const Scaling scaling{columns.scales, columns.totals, rows};
      epilogue_->finish(call, {reinterpret_cast<float*>(tile), kBlockColumns}, block, &scaling);
      if (grid_)
        requantize(call, block, [=](int64_t column, auto, float gain) {
          return [=](int64_t row) { return load(tile + row * kBlockColumns + column) * gain; };
        });
      return;
    }
    if (!grid_) {
      for (int64_t row = 0; row < block.rows; ++row)
        for (int64_t column = 0; column < block.columns; ++column)
          call.at<int32_t>(kOutput)[start(block) + row * channels_ + column] =
              tile[row * kBlockColumns + column] - columns.totals[column] * rows[row].zero;
      return;
    }
    const float* bias = call.at<float>(kBias);
    requantize(call, block, [=, first = rows[0], &columns](int64_t column, auto lanes, float gain) {
      const Integers of_zeros = load<Integers>(columns.totals + column) * first.zero;
      const Floats scale = load(columns.scales + column) * (first.scale * gain),
                   shift = bias ? load_up_to(bias + block.first_column + column, lanes) * gain
                                : Floats{};
      return [=](int64_t row) {
        const Integers sums = load<Integers>(tile + row * kBlockColumns + column);
        return __builtin_convertvector(sums - of_zeros, Floats) * scale + shift;
      };
    });
  }

 private:
  static constexpr size_t kBias = 2, kOutput = 3;

  int64_t start(const Block& block) const {
    return block.first_row * channels_ + block.first_column;
  }

  // `results(column, lanes, gain)(row)` is a vector of the layer's results, times `gain`.
  template <class Results>
  void requantize(const Call& call, const Block block, const Results results) const {
    const int64_t channels = channels_, first = start(block);
    const Grid grid = *grid_, inner = inner_.value_or(grid);
    uint8_t* target = call.at<uint8_t>(kOutput);
    const auto write = [=](auto joined) {
      const float gain = 1 / inner.scale;
      const auto write_rows = [=](int64_t column, auto lanes, auto... vectors) {
        for (int64_t row = 0; row < block.rows; ++row) {
          int64_t at = first + column + row * channels;
          ((store_levels(target + at, grid.level(joined(vectors(row), at, lanes)), lanes),
            at += kLanes),
           ...);
        }
      };
      constexpr std::integral_constant<int64_t, kLanes> kWhole;
      int64_t column = 0;
      for (; column + kTileColumns <= block.columns; column += kTileColumns)
        [&]<int... kVector>(std::integer_sequence<int, kVector...>) {
          write_rows(column, kWhole, results(column + kVector * kLanes, kWhole, gain)...);
        }(std::make_integer_sequence<int, kTileVectors>());
      each_vector(block.columns - column, [&](int64_t rest, auto lanes) {
        write_rows(column + rest, lanes, results(column + rest, lanes, gain));
      });
    };
    const uint8_t* residual = call.at<uint8_t>(residual_);
    if (!residual) return write([](Floats x, int64_t, auto) { return x; });
    const float weight = residual_grid_.scale / grid.scale, inner_weight = inner.scale / grid.scale,
                shift = -(residual_grid_.zero + flip_) * weight;
    write([=, flip = flip_, rounds = inner_.has_value()](Floats x, int64_t at, auto lanes) {
      return (rounds ? inner.nearest(x) : x) * inner_weight +
             (load_levels(residual + at, lanes, flip) * weight + shift);
    });
  }

  size_t column_scales_, residual_;
  int64_t channels_, scale_stride_, zero_stride_;
  int32_t flip_ = 0;
  std::optional<Epilogue> epilogue_;
  std::optional<Grid> grid_, inner_;
  Grid residual_grid_;
};

}  // namespace corert
