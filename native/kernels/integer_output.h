// What becomes of an integer product's tile: floats, 8-bit levels, or the plain sums.
#pragma once

#include <optional>

#include "epilogue.h"
#include "integer_levels.h"

namespace corert {

// 8-bit outputs lie on the attribute `grid`. With a `residual`, the layer's result is first rounded
// to `inner_grid`, if there is one, and then the residual, which lies on `residual_grid`, is added.
class IntegerOutput {
 public:
  IntegerOutput(const Operands& operands, const Attributes& attributes, size_t residual)
      : residual_(residual), sums_(operands.at(kOutput).is<int32_t>()) {
    const Operand &output = operands[kOutput], &other = operands.at(residual);
    require(channels_innermost(output), "the output must be channels-last");
    channels_ = output.shape[1];
    if (output.is<float>() || !attributes.texts("post").empty())
      epilogue_.emplace(operands, attributes);
    if (sums_ || output.is<float>()) return;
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

  // Whether the tile is to hold the int32 sums' bits rather than real numbers.
  bool takes_sums() const { return sums_; }

  void prefetch(const Call& call, const Block& block) const {
    if (!grid_) return epilogue_ ? epilogue_->prefetch(call, block) : void();
    for (const size_t operand : {kOutput, residual_})
      for (int64_t row = 0; row < block.rows && call.data[operand]; ++row)
        __builtin_prefetch(call.at<char>(operand) + start(block) + row * channels_);
  }

  void finish(const Call& call, Matrix tile, const Block& block) const {
    if (epilogue_) epilogue_->finish(call, tile, block);
    if (grid_) requantize(call, tile, block);
    for (int64_t row = 0; sums_ && row < block.rows; ++row)
      std::memcpy(call.at<int32_t>(kOutput) + start(block) + row * channels_, tile.row(row),
                  4 * block.columns);
  }

 private:
  static constexpr size_t kBias = 2, kOutput = 3;

  int64_t start(const Block& block) const {
    return block.first_row * channels_ + block.first_column;
  }

  void requantize(const Call& call, const Matrix tile, const Block block) const {
    const float* bias = epilogue_ ? nullptr : call.at<float>(kBias);
    const int64_t channels = channels_, first = start(block);
    const Grid grid = *grid_;
    uint8_t* target = call.at<uint8_t>(kOutput);
    // `steps(x, place, lanes)` gives the output in units of its scale.
    const auto write = [=](auto steps) {
      each_vector(block.columns, [=](int64_t column, auto lanes) {
        const Floats shift =
            bias ? load_up_to(bias + block.first_column + column, lanes) : Floats{};
        for (int64_t row = 0, at = first + column; row < block.rows; ++row, at += channels)
          store_levels(target + at,
                       grid.level(steps(load(tile.row(row) + column) + shift, at, lanes)), lanes);
      });
    };
    const float gain = 1 / grid.scale;
    const uint8_t* residual = call.at<uint8_t>(residual_);
    if (!residual) return write([=](Floats x, int64_t, auto) { return x * gain; });
    const auto other = [residual, flip = flip_, zero = residual_grid_.zero,
                        weight = residual_grid_.scale * gain](int64_t at, auto lanes) {
      return (load_levels(residual + at, lanes, flip) - zero) * weight;
    };
    if (!inner_)
      return write([=](Floats x, int64_t at, auto lanes) { return x * gain + other(at, lanes); });
    const Grid inner = *inner_;
    const float inner_gain = 1 / inner.scale, weight = inner.scale * gain;
    write([=](Floats x, int64_t at, auto lanes) {
      return inner.nearest(x * inner_gain) * weight + other(at, lanes);
    });
  }

  size_t residual_;
  bool sums_;
  int64_t channels_;
  int32_t flip_ = 0;
  std::optional<Epilogue> epilogue_;
  std::optional<Grid> grid_, inner_;
  Grid residual_grid_;
};

}  // namespace corert
