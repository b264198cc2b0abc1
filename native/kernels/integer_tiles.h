// The inner loops of the integer product, one for each number format. A format says how a panel of
// weights is stored, and multiplies a register tile of rows by it into exact int32 sums.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <span>

#include "integer_levels.h"
#include "tile.h"

namespace corert {

// Sums are gathered in a block of this many columns.
constexpr int kBlockColumns = 64;

// A row of the product reads `run` consecutive elements at each of the offsets in `taps`.
struct Patch {
  Dims taps;
  int64_t run;
};

// A panel's weights as [columns, taps, run]. Zeros round the run up to whole steps.
struct PanelWeights {
  std::vector<float> values;
  int64_t depth, run;

  float* column(int64_t index) { return values.data() + index * depth; }
};

// Memory to start fetching: `pace` bytes further with each step.
struct Ahead {
  const char* address;
  int64_t pace;
};

// What a panel's steps follow. `scales` turns sums into real numbers, and `totals` is the sum of
// each column's weights.
template <int kColumns>
struct alignas(64) Panel {
  float scales[kColumns];
  int32_t totals[kColumns];
  int64_t first_spill, spills;
  bool may_saturate;

  char* steps() { return reinterpret_cast<char*>(this + 1); }
  const char* steps() const { return reinterpret_cast<const char*>(this + 1); }
};

// A further step of one panel, for what its regular step at this place could not hold.
struct Spill {
  int8_t weights[kTileColumns][4];
  int64_t tap, at;
};

// If both vectors' L2 norms are within this before rounding, their product stays within int32.
inline float largest_norm(int64_t depth) {
  return 46300 - std::sqrt(static_cast<float>(depth)) / 2;
}
constexpr float kLargestWord = 32767;

// The instructions are spelled out because the compiler would reorder the sums, and then run out of
// registers.
#if defined(__AVX2__) && !defined(CORERT_LANES)
template <bool kVnni>
void add_word_pairs(Integers& sum, Integers inputs, Integers weights) {
  Integers products;
  if constexpr (kVnni)
    asm("vpdpwssd %2, %1, %0" : "+v"(sum) : "v"(inputs), "v"(weights));
  else
    asm("vpmaddwd %3, %2, %1; vpaddd %1, %0, %0"
        : "+v"(sum), "=&v"(products)
        : "v"(inputs), "v"(weights));
}

// Without VNNI, each pair of products saturates at 16 bits.
template <bool kVnni>
void add_byte_quads(Integers& sum, Integers inputs, Integers weights) {
  Integers products;
  if constexpr (kVnni)
    asm("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(inputs), "v"(weights));
  else
    asm("vpmaddubsw %3, %2, %1; vpmaddwd %4, %1, %1; vpaddd %1, %0, %0"
        : "+v"(sum), "=&v"(products)
        : "v"(inputs), "v"(weights), "v"(Integers{} + 0x10001));
}
#else
template <bool>
void add_word_pairs(Integers& sum, Integers inputs, Integers weights) {
  sum += (inputs << 16 >> 16) * (weights << 16 >> 16) + (inputs >> 16) * (weights >> 16);
}

template <bool>
void add_byte_quads(Integers& sum, Integers inputs, Integers weights) {
  for (int shift = 0; shift < 32; shift += 8)
    sum += (inputs >> shift & 255) * (weights << (24 - shift) >> 24);
}
#endif

// Each step takes four bytes of each row and of each column. `spills` are further steps.
template <int kRows, auto add, class Input>
[[gnu::noinline]] void multiply_steps(const Input* const* given, const Patch& patch,
                                      const char* weights, std::span<const Spill> spills,
                                      Ahead ahead, int32_t* tile) {
  Integers sums[kRows][kTileVectors] = {};
  const Input* rows[kRows];
  std::copy_n(given, kRows, rows);
  const auto step = [&](int64_t at, const void* panel) __attribute__((always_inline)) {
    Integers columns[kTileVectors];
#pragma GCC unroll 4
    for (int vector = 0; vector < kTileVectors; ++vector)
      columns[vector] = load<Integers>(static_cast<const char*>(panel) + vector * sizeof(Integers));
#pragma GCC unroll 6
    for (int row = 0; row < kRows; ++row) {
      const Integers inputs = load<int32_t>(rows[row] + at) - Integers{};
#pragma GCC unroll 4
      for (int vector = 0; vector < kTileVectors; ++vector)
        add(sums[row][vector], inputs, columns[vector]);
    }
  };
  for (const int64_t tap : patch.taps) {
    int64_t at = tap;
    do {
      __builtin_prefetch(ahead.address += ahead.pace, 0, 2);
      step(at, weights);
      weights += 4 * kTileColumns;
    } while ((at += 4 / sizeof(Input)) < tap + patch.run);
  }
  if constexpr (sizeof(Input) == 1)
    for (const Spill& spill : spills) step(patch.taps[spill.tap] + spill.at, spill.weights);
#pragma GCC unroll 6
  for (int row = 0; row < kRows; ++row)
#pragma GCC unroll 4
    for (int vector = 0; vector < kTileVectors; ++vector)
      store(tile + row * kBlockColumns + vector * kLanes, sums[row][vector]);
}

// int16 by int16. Float weights are scaled, column by column, so that no sum can overflow.
template <bool kVnni>
struct Words {
  using Input = int16_t;
  static constexpr const char* kName = "int16";
  static constexpr bool kSpills = false;
  static constexpr int kRows = kTileRows, kColumns = kTileColumns, kStepInputs = 2, kStepDepth = 2,
                       kStepBytes = 4 * kColumns;

  static void pack(PanelWeights& weights, Panel<kColumns>& panel, std::vector<Spill>&) {
    auto* steps = reinterpret_cast<int16_t*>(panel.steps());
    for (int column = 0; column < kColumns; ++column) {
      const float* values = weights.column(column);
      double energy = 0, peak = 0;
      for (const double value : std::span(values, weights.depth)) {
        energy += value * value;
        peak = std::max(peak, std::abs(value));
      }
      const double scale =
          std::max(std::sqrt(energy) / largest_norm(weights.depth), peak / kLargestWord);
      panel.scales[column] = std::isfinite(energy) ? scale : NAN;
      for (int64_t at = 0; at < weights.depth; ++at)
        steps[(at / 2 * kColumns + column) * 2 + at % 2] =
            panel.scales[column] > 0 ? std::nearbyint(values[at] / scale) : 0;
    }
  }

  static void multiply(const Input* const* rows, const Patch& patch, const Panel<kColumns>& panel,
                       const Spill*, Ahead ahead, int32_t* tile) {
    multiply_steps<kRows, add_word_pairs<kVnni>>(rows, patch, panel.steps(), {}, ahead, tile);
  }
};

// A pair of uint8 by int8 products can pass 16 bits only if the inputs' sum passes 256, and the
// weights' passes 128 in size. Trained weights have about one such pair in each column.
inline bool may_saturate(const float* pair) { return std::abs(pair[0] + pair[1]) > 128; }

struct ByteSteps {
  using Input = uint8_t;
  static constexpr int kRows = kLanes == 16 ? 6 : 5, kColumns = kTileColumns, kStepInputs = 4,
                       kStepDepth = 4, kStepBytes = 4 * kColumns;
};

// uint8 by whole weights from -255 to 255. What could saturate, or does not fit int8, is split over
// the regular step and spills.
template <bool kVnni>
struct Bytes : ByteSteps {
  static constexpr const char* kName = kVnni ? "int8:vnni" : "int8";
  static constexpr bool kSpills = true;

  // Moves as much of a step's weights as is safe into `target`. Gives whether any is left.
  static bool take_safe_part(PanelWeights& weights, int64_t at, int8_t (*target)[4]) {
    bool left = false;
    for (int column = 0; column < kColumns; ++column)
      for (int first = 0; first < 4; first += 2) {
        float* pair = weights.column(column) + at + first;
        const bool safe = kVnni || !may_saturate(pair);
        for (int index = 0; index < 2; ++index) {
          const float part = std::clamp<float>(pair[index], safe ? -128 : -64, safe ? 127 : 64);
          target[column][first + index] = part;
          left |= (pair[index] -= part) != 0;
        }
      }
    return left;
  }

  static void pack(PanelWeights& weights, Panel<kColumns>& panel, std::vector<Spill>& spills) {
    for (int64_t at = 0; at < weights.depth; at += 4) {
      auto* target = reinterpret_cast<int8_t (*)[4]>(panel.steps() + at * kColumns);
      while (take_safe_part(weights, at, target))
        target = spills.emplace_back(Spill{{}, at / weights.run, at % weights.run}).weights;
    }
  }

  static void multiply(const Input* const* rows, const Patch& patch, const Panel<kColumns>& panel,
                       const Spill* spills, Ahead ahead, int32_t* tile) {
    multiply_steps<kRows, add_byte_quads<kVnni>>(
        rows, patch, panel.steps(),
        {spills + panel.first_spill, spills + panel.first_spill + panel.spills}, ahead, tile);
  }
};

// uint8 by int8, faster where most inputs are small, as after a ReLU. The weights stay whole, and
// `correct` redoes each step of a row that has a large pair of inputs.
struct SmallBytes : ByteSteps {
  static constexpr const char* kName = "int8:small";
  static constexpr bool kSpills = false;
  static constexpr int32_t kHighBits = 0x80808080;

  static void pack(PanelWeights& weights, Panel<kColumns>& panel, std::vector<Spill>&) {
    for (int column = 0; column < kColumns; ++column)
      for (int64_t at = 0; at < weights.depth; at += 4) {
        const float* quad = weights.column(column) + at;
        std::copy_n(quad, 4, reinterpret_cast<int8_t*>(panel.steps()) + at * kColumns + column * 4);
        panel.may_saturate |= may_saturate(quad) || may_saturate(quad + 2);
      }
  }

  static void multiply(const Input* const* rows, const Patch& patch, const Panel<kColumns>& panel,
                       const Spill*, Ahead ahead, int32_t* tile) {
    multiply_steps<kRows, add_byte_quads<false>>(rows, patch, panel.steps(), {}, ahead, tile);
  }

  // Gives whether the row has a large pair of inputs.
  static bool correct(const Input* row, const Patch& patch, const char* steps, int64_t panel_bytes,
                      int64_t panels, int32_t* sums) {
    bool found = false;
    for (const int64_t tap : patch.taps) {
      for (int64_t first = 0; first < patch.run; first += 32)
        for (uint32_t large = large_steps(row + tap + first, patch.run - first); large;
             large &= large - 1) {
          const int64_t at = first + std::countr_zero(large);
          for (int64_t panel = 0; panel < panels; ++panel)
            redo(load<int32_t>(row + tap + at) - Integers{},
                 steps + panel * panel_bytes + at * kColumns, sums + panel * kColumns);
          found = true;
        }
      steps += patch.run * kColumns;
    }
    return found;
  }

 private:
  // Among the first 32 inputs, bit i says that the step at i has a pair whose sum reaches 255.
  static uint32_t large_steps(const Input* inputs, int64_t count) {
    uint32_t bits = 0;
#if defined(__AVX2__)
    if (count >= 32) {
      const __m256i pairs = load<__m256i>(inputs);
      bits = _mm256_movemask_epi8(_mm256_avg_epu8(pairs, _mm256_srli_epi16(pairs, 8)));
      count = 0;
    }
#endif
    for (int at = 0; at < std::min<int64_t>(count, 32); at += 2)
      bits |= uint32_t{inputs[at] + inputs[at + 1] >= 255} << at;
    return (bits | bits >> 2) & 0x11111111;
  }

  // Neither the inputs' highest bits alone can saturate, nor their other bits.
  static void redo(Integers inputs, const char* step, int32_t* sums) {
    for (int column = 0; column < kColumns; column += kLanes) {
      const Integers weights = load<Integers>(step + 4 * column);
      Integers right = load<Integers>(sums + column), wrong{};
      add_byte_quads<false>(right, inputs & kHighBits, weights);
      add_byte_quads<false>(right, inputs & ~kHighBits, weights);
      add_byte_quads<false>(wrong, inputs, weights);
      store(sums + column, right - wrong);
    }
  }
};

}  // namespace corert
