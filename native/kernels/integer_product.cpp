// A dense layer or a convolution in integers.
//
// Operands: the input as [items, positions..., reach], the weights as [columns, depth...], bias or
// none, the output, one for each binary post-op, and then those of `IntegerOutput`.
//
// Each position is a row of the product. It reads a run of inputs at each offset in `taps`, and
// `group_stride` further on for each of `groups` equal shares of the columns. In int16, an input
// with one tap may be float32: each row then gets a scale of its own, as it is read.
#include <memory>

#include "integer_bits.h"
#include "integer_bytes.h"
#include "integer_output.h"
#include "integer_words.h"
#include "loops.h"

namespace corert {
namespace {

// What may stay in the second-level cache: a block of rows, and the weights that it meets at a
// time. Cores with wider vectors have more of it.
constexpr int64_t kCachedInputBytes = 20 * kLanes << 10, kCachedWeightBytes = 96 << 10;
constexpr int64_t kStepsThatRepayACorrection = 16;
constexpr int64_t kCrossedFromRun = 32;  // Each run of each row is surveyed.

// The offsets of the elements along the axes from `first` up to `last`, in row-major order.
Dims offsets_along(const Operand& operand, size_t first, size_t last) {
  Dims offsets{0};
  for (size_t axis = first; axis < last; ++axis) {
    Dims finer;
    finer.reserve(offsets.size() * operand.shape[axis]);
    for (const int64_t offset : offsets)
      for (int64_t index = 0; index < operand.shape[axis]; ++index)
        finer.push_back(offset + index * operand.strides[axis]);
    offsets = std::move(finer);
  }
  return offsets;
}

template <class Format>
class Product {
  using Input = typename Format::Input;
  using Head = Panel<Format::kColumns>;
  static constexpr int kRows = Format::kRows, kColumns = Format::kColumns,
                       kStripRows = 24 / kRows * kRows;
  static constexpr bool kHasZero = std::is_same_v<Input, uint8_t>,
                        kTakesFloats = std::is_same_v<Input, int16_t>,
                        kHasShortcut = std::is_base_of_v<TwoStepTile, Format>;

 public:
  Product(const Operands& operands, const Attributes& attributes)
      : output_(operands, attributes),
        weights_(operands[1]),
        patch_{attributes.integers("taps"), 0, 0},
        groups_(attributes.integer("groups")),
        group_stride_(attributes.integer("group_stride")) {
    const Operand &input = operands[0], &output = operands[3];
    scales_rows_ = kTakesFloats && input.is<float>();
    require((scales_rows_ || input.is<Input>()) && input.rank() >= 2 &&
                input.dense(input.rank() - 1) && weights_.rank() >= 2 && weights_.size() > 0 &&
                groups_ > 0 && group_stride_ >= 0 && weights_.shape[0] == output.shape[1] &&
                output.shape[1] % groups_ == 0,
            "the input, the weights and the output do not fit each other");
    require(kHasZero || output.is<float>(), "only 8-bit inputs can give integers");
    positions_ = offsets_along(input, 1, input.rank() - 1);
    item_stride_ = input.strides[0];
    rows_ = input.shape[0] * positions_.size();
    width_ = output.shape[1] / groups_;
    const int64_t depth = weights_.size() / weights_.shape[0], taps = patch_.taps.size();
    require(taps > 0 && depth % taps == 0 && rows_ * output.shape[1] == output.size(),
            "the taps or the positions do not fit");
    run_ = depth / taps;
    patch_.terms = depth;
    steps_ = divide_up(run_, Format::kStepDepth) * taps;
    patch_.run = steps_ / taps * Format::kStepInputs;
    for (const int64_t tap : patch_.taps)
      require(
          tap >= 0 && tap + (groups_ - 1) * group_stride_ + (scales_rows_ ? run_ : patch_.run) <=
                          input.shape.back(),
          "a tap reaches outside the input");
    require(!scales_rows_ || patch_.taps == Dims{0}, "a float32 input takes one tap");

    panel_bytes_ = sizeof(Head) + steps_ * Format::kStepBytes;
    group_panels_ = divide_up(width_, kColumns);
    block_panels_ =
        std::clamp<int64_t>(kCachedWeightBytes / panel_bytes_, 1, kBlockColumns / kColumns);
    // Small weights stay in the cache while rows stream by. Otherwise a block of rows stays.
    const int64_t row_bytes = sizeof(Input) * std::clamp<int64_t>(item_stride_ / positions_.size(),
                                                                  1, patch_.run * taps),
                  most_rows = panels_bytes() <= kCachedWeightBytes
                                  ? 2 * kStripRows
                                  : std::max<int64_t>(kCachedInputBytes / row_bytes, 60);
    block_rows_ = round_up(divide_up(rows_, divide_up(rows_, most_rows)), kRows);
  }

  // Room for spills is reserved for the worst weights. What is not used of it is never read.
  int64_t packed_bytes() const {
    int64_t spills = 0;
    if constexpr (requires { Format::most_spills; }) spills = Format::most_spills(steps_, weights_);
    return panels_bytes() + groups_ * group_panels_ * spills * sizeof(Spill);
  }

  int64_t thread_bytes() const { return scales_rows_ ? block_rows_ * row_words() * 2 : 0; }

  std::string packing_name() const {
    return std::string(Format::kName) + " " + std::to_string(kColumns) + " panels " +
           std::to_string(run_) + " " + std::to_string(groups_);
  }

  void pack(const void* given, void* packed) const {
    const Dims offsets = offsets_along(weights_, 1, weights_.rank());
    const int64_t whole_run = round_up(run_, Format::kStepDepth),
                  depth = steps_ * Format::kStepDepth;
    std::vector<Spill> spills;
    std::memset(packed, 0, panels_bytes());
    for (int64_t index = 0; index < groups_ * group_panels_; ++index) {
      Head& panel = *reinterpret_cast<Head*>(static_cast<char*>(packed) + index * panel_bytes_);
      PanelWeights weights{std::vector<float>(kColumns * depth), depth, whole_run, patch_.terms};
      const int64_t first = index % group_panels_ * kColumns;
      with_type<float, int8_t, int16_t>(weights_, [&]<class T>(T) {
        for (int64_t column = 0; column < std::min<int64_t>(kColumns, width_ - first); ++column) {
          const T* source = static_cast<const T*>(given) +
                            (index / group_panels_ * width_ + first + column) * weights_.strides[0];
          for (int64_t tap = 0; tap < std::ssize(patch_.taps); ++tap)
            for (int64_t at = 0; at < run_; ++at) {
              const T value = source[offsets[tap * run_ + at]];
              weights.column(column)[tap * whole_run + at] = value;
              if constexpr (kHasZero) {
                require(std::is_integral_v<T> && std::abs(value) <= 255, "a weight is too large");
                panel.totals[column] += value;
              }
            }
        }
      });
      std::fill_n(panel.scales, kColumns, 1.0f);
      panel.first_spill = spills.size();
      Format::pack(weights, panel, spills);
      panel.spills = spills.size() - panel.first_spill;
    }
    std::copy(spills.begin(), spills.end(),
              reinterpret_cast<Spill*>(static_cast<char*>(packed) + panels_bytes()));
  }

  void run(const Call& call, const char* packed, char* scratch) const {
    const int64_t across = groups_ * divide_up(group_panels_, block_panels_);
    parallel_for(divide_up(rows_, block_rows_) * across, block_rows_ * steps_,
                 [&](int64_t begin, int64_t end, int thread) {
                   Rows rows{reinterpret_cast<int16_t*>(scratch + thread * thread_bytes())};
                   run_tasks<Format>(call, packed, rows, begin, end);
                 });
  }

 private:
  // A block of rows. The last of its `inputs` repeats up to a whole tile.
  struct Rows {
    int16_t* words;  // Room for those that are scaled here.
    int64_t first = 0, count = 0;
    std::vector<int64_t> offsets = {};
    std::vector<const Input*> inputs = {};
    std::vector<RowFactors> factors = {};
    std::vector<LargeStep> large = {};
  };

  // An odd number of cache lines, so that a tile's rows fall in different cache sets.
  int64_t row_words() const { return (divide_up(patch_.run, 32) | 1) * 32; }
  int64_t panels_bytes() const { return groups_ * group_panels_ * panel_bytes_; }

  template <class Kernel>
  void run_tasks(const Call& call, const char* packed, Rows& rows, int64_t begin,
                 int64_t end) const {
    const int64_t in_group = divide_up(group_panels_, block_panels_), across = groups_ * in_group;
    for (int64_t task = begin; task < end; ++task) {
      const int64_t group = task % across / in_group;
      if (task == begin || task % in_group == 0)
        find_rows<Kernel>(call, task / across * block_rows_, group, rows);
      if constexpr (requires { requires !std::is_same_v<Kernel, typename Kernel::Roomier>; })
        if (std::ssize(rows.large) * kStepsThatRepayACorrection > rows.count * steps_)
          return run_tasks<typename Kernel::Roomier>(call, packed, rows, task, end);
      run_block<Kernel>(call, packed, rows, group, task % in_group * block_panels_);
    }
  }

  template <class Kernel>
  void find_rows(const Call& call, int64_t first, int64_t group, Rows& rows) const {
    rows.first = first;
    rows.count = std::min(block_rows_, rows_ - first);
    rows.offsets.resize(block_rows_);
    rows.inputs.resize(block_rows_);
    rows.factors.resize(block_rows_);
    rows.large.clear();
    int64_t item = first / positions_.size(), position = first % positions_.size();
    for (int64_t row = 0; row < rows.count; ++row) {
      rows.offsets[row] = item * item_stride_ + positions_[position] + group * group_stride_;
      rows.inputs[row] = call.at<Input>(0) + rows.offsets[row];
      rows.factors[row] = output_.factors_of(call, item);
      if (++position == std::ssize(positions_)) position = 0, ++item;
    }
    if constexpr (kTakesFloats)
      if (scales_rows_)
        scale_rows(
            rows.count, run_, [&](int64_t row) { return call.at<float>(0) + rows.offsets[row]; },
            [&](int64_t row, float scale) {
              int16_t* words = rows.words + row * row_words();
              std::fill(words + run_, words + patch_.run, 0);
              rows.factors[row].scale = scale;
              rows.inputs[row] = words;
              return words;
            });
    if constexpr (kHasShortcut)
      for (int64_t row = 0; row < rows.count; ++row)
        rows.factors[row].zero += survey_row<Kernel>(row, rows.inputs[row], patch_, rows.large);
    std::fill(rows.inputs.begin() + rows.count, rows.inputs.end(), rows.inputs[rows.count - 1]);
  }

  template <class Kernel>
  void run_block(const Call& call, const char* packed, const Rows& rows, int64_t group,
                 int64_t first_panel) const {
    const int64_t panels = std::min(block_panels_, group_panels_ - first_panel),
                  first_column = group * width_ + first_panel * kColumns,
                  columns = std::min(panels * kColumns, width_ - first_panel * kColumns);
    const auto panel = [&](int64_t index) -> const Head& {
      return *reinterpret_cast<const Head*>(packed + (group * group_panels_ + first_panel + index) *
                                                         panel_bytes_);
    };
    ColumnFactors factors;
    for (int64_t index = 0; index < panels; ++index) {
      std::copy_n(panel(index).scales, kColumns, factors.scales + index * kColumns);
      std::copy_n(panel(index).totals, kColumns, factors.totals + index * kColumns);
    }
    output_.scale_columns(call, first_column, columns, factors);
    const auto* spills = reinterpret_cast<const Spill*>(packed + panels_bytes());

    // Each tile of rows fetches its share of the next block's weights.
    const int64_t pace = divide_up(Format::kStepBytes, divide_up(rows.count, kRows)),
                  ahead = panels * panel_bytes_;
    [[maybe_unused]] auto large = rows.large.begin();
    alignas(64) int32_t tile[kStripRows * kBlockColumns];
    for (int64_t start = 0; start < rows.count; start += kStripRows) {
      const int64_t stop = std::min(start + kStripRows, rows.count);
      for (int64_t index = 0; index < panels; ++index)
        for (int64_t row = start; row < stop; row += kRows) {
          output_.prefetch(call, {rows.first + row, std::min<int64_t>(kRows, stop - row),
                                  first_column + index * kColumns, kColumns});
          Kernel::multiply({&rows.inputs[row],
                            patch_,
                            panel(index),
                            spills,
                            {panel(index).steps() + ahead + row / kRows * pace * steps_, pace},
                            tile + (row - start) * kBlockColumns + index * kColumns,
                            columns - index * kColumns});
        }
      if constexpr (kHasShortcut)
        for (; large != rows.large.end() && large->row < stop; ++large)
          for (int64_t index = 0; index < panels; ++index)
            correct<Kernel>(*large, panel(index).steps(),
                            tile + (large->row - start) * kBlockColumns + index * kColumns);
      output_.finish(call, tile, {rows.first + start, stop - start, first_column, columns}, factors,
                     &rows.factors[start]);
    }
  }

  IntegerOutput output_;
  Operand weights_;
  Patch patch_;
  int64_t groups_, group_stride_;
  bool scales_rows_;
  Dims positions_;
  int64_t item_stride_, rows_, width_, run_, steps_;
  int64_t panel_bytes_, group_panels_, block_panels_, block_rows_;
};

// Weights that are not constants are packed in the scratch memory, on each run.
template <class Format>
Step product_step(const Operands& operands, const Attributes& attributes) {
  const auto product = std::make_shared<const Product<Format>>(operands, attributes);
  const std::string name = std::string("corert:") + Format::kName;
  const int64_t own_bytes = omp_get_max_threads() * product->thread_bytes();
  if (attributes.integer("pack"))
    return {[=](const Call& call) {
              product->run(call, call.at<char>(1), static_cast<char*>(call.scratch));
            },
            own_bytes,
            name,
            {product->packing_name(), product->packed_bytes(),
             [=](const void* given, void* packed) { product->pack(given, packed); }}};
  return {[=](const Call& call) {
            char* scratch = static_cast<char*>(call.scratch);
            product->pack(call.data[1], scratch + own_bytes);
            product->run(call, scratch + own_bytes, scratch);
          },
          own_bytes + product->packed_bytes(), name};
}

// `small_inputs` is a hint that most are well below 128.
Step int8_product(const Operands& operands, const Attributes& attributes) {
  const bool small = attributes.integer("small_inputs") && operands.at(1).is<int8_t>();
  return with_vnni(attributes, [&](auto vnni) {
    return small && !vnni ? product_step<SmallBytes<4>>(operands, attributes)
                          : product_step<Bytes<vnni.value>>(operands, attributes);
  });
}

Step int16_product(const Operands& operands, const Attributes& attributes) {
  const Operand& weights = operands.at(1);
  const int64_t least =
      std::max<int64_t>(kCrossedFromDepth, kCrossedFromRun * attributes.integers("taps").size());
  const bool deep = weights.rank() > 0 && weights.size() >= least * weights.shape[0];
  return with_vnni(attributes, [&](auto vnni) {
    return deep && (!vnni || has_spare_adders())
               ? product_step<CrossedWords<vnni.value>>(operands, attributes)
               : product_step<Words<vnni.value>>(operands, attributes);
  });
}

const Registration kWords("int16_product", int16_product), kBytes("int8_product", int8_product),
    kBits("bit_product", product_step<Bits>);

}  // namespace
}  // namespace corert
