// The inner loops of the integer product, one for each number format. A format says how a panel of
// weights is stored, and multiplies a register tile of rows by it into exact int32 sums.
#pragma once

#include <algorithm>
#include <cmath>
#include <span>

#include "integer_levels.h"
#include "tile.h"

namespace corert {

// A row of the product reads `run` consecutive elements at each of the offsets in `taps`.
struct Patch {
  Dims taps;
  int64_t run;
};

// A panel's weights as [columns, taps, run rounded up to whole steps]. The filling is zeros.
struct PanelWeights {
  std::vector<float> values;
  int64_t depth;

  float* column(int64_t index) { return values.data() + index * depth; }
};

// Memory to start fetching: `pace` bytes further with each step.
struct Ahead {
  const char* address;
  int64_t pace;

  void step() { __builtin_prefetch(address += pace, 0, 2); }
};

// With both vectors' L2 norms within this before rounding, no sum of `depth` products leaves int32.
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

// Sums that stay in registers. Each step takes four bytes of each row and of each column.
template <int kRows, auto add>
struct Sums {
  Integers values[kRows][kTileVectors] = {};

  template <class Input>
  [[gnu::always_inline]] void step(const Input* const* rows, int64_t at, const char* weights) {
    Integers columns[kTileVectors];
#pragma GCC unroll 4
    for (int vector = 0; vector < kTileVectors; ++vector)
      columns[vector] = load<Integers>(weights + vector * sizeof(Integers));
#pragma GCC unroll 6
    for (int row = 0; row < kRows; ++row) {
      const Integers inputs = load<int32_t>(rows[row] + at) - Integers{};
#pragma GCC unroll 4
      for (int vector = 0; vector < kTileVectors; ++vector)
        add(values[row][vector], inputs, columns[vector]);
    }
  }

  template <class Input>
  [[gnu::always_inline]] void walk(const Input* const* rows, const Patch& patch,
                                   const char* weights, Ahead ahead) {
    for (const int64_t tap : patch.taps)
      for (int64_t at = tap, end = tap + patch.run; at < end; at += 4 / sizeof(Input)) {
        ahead.step();
        step(rows, at, weights);
        weights += 4 * kTileColumns;
      }
  }

  template <class Take>
  [[gnu::always_inline]] void give(const Take& take) const {
#pragma GCC unroll 6
    for (int row = 0; row < kRows; ++row)
#pragma GCC unroll 4
      for (int vector = 0; vector < kTileVectors; ++vector)
        take(row, vector * kLanes, values[row][vector]);
  }
};

// What a panel's steps follow. `scales` turns sums into real numbers, and `totals` is the sum of
// each column's weights.
template <int kColumns>
struct alignas(64) Panel {
  float scales[kColumns];
  int32_t totals[kColumns];
  int64_t first_spill, spills;

  char* steps() { return reinterpret_cast<char*>(this + 1); }
  const char* steps() const { return reinterpret_cast<const char*>(this + 1); }
};

// A further step of one panel, for what its regular step at this place could not hold.
struct Spill {
  int8_t weights[kTileColumns][4];
  int32_t tap, at;
};

// int16 by int16. Float weights are scaled, column by column, so that no sum can overflow.
template <bool kVnni>
struct Words {
  using Input = int16_t;
  static constexpr const char* kName = "int16";
  static constexpr int kRows = kTileRows, kColumns = kTileColumns, kStepInputs = 2, kStepDepth = 2,
                       kStepBytes = 4 * kColumns;

  static void pack(PanelWeights& weights, int64_t, Panel<kColumns>& panel, std::vector<Spill>&) {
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

  template <class Take>
  static void multiply(const Input* const* rows, const Patch& patch, const Panel<kColumns>& panel,
                       const Spill*, Ahead ahead, const Take& take) {
    Sums<kRows, add_word_pairs<kVnni>> sums;
    sums.walk(rows, patch, panel.steps(), ahead);
    sums.give(take);
  }
};

// uint8 by whole weights from -255 to 255. A pair of weights that could saturate, or that int8
// cannot hold, is split over the regular step and spills. Trained weights need few.
template <bool kVnni>
struct Bytes {
  using Input = uint8_t;
  static constexpr const char* kName = kVnni ? "int8:vnni" : "int8";
  static constexpr int kRows = kLanes == 16 ? 6 : 5, kColumns = kTileColumns, kStepInputs = 4,
                       kStepDepth = 4, kStepBytes = 4 * kColumns;

  // Moves as much of a step's weights as is safe into `target`. Gives whether any is left.
  static bool take_safe_part(PanelWeights& weights, int64_t at, int8_t (*target)[4]) {
    bool left = false;
    for (int column = 0; column < kColumns; ++column)
      for (int first = 0; first < 4; first += 2) {
        float* pair = weights.column(column) + at + first;
        const bool safe = kVnni || std::abs(pair[0] + pair[1]) <= 128;
        for (int index = 0; index < 2; ++index) {
          const float part = std::clamp<float>(pair[index], safe ? -128 : -64, safe ? 127 : 64);
          target[column][first + index] = part;
          left |= (pair[index] -= part) != 0;
        }
      }
    return left;
  }

  static void pack(PanelWeights& weights, int64_t run, Panel<kColumns>& panel,
                   std::vector<Spill>& spills) {
    panel.first_spill = spills.size();
    for (int64_t at = 0; at < weights.depth; at += 4) {
      auto* target = reinterpret_cast<int8_t (*)[4]>(panel.steps() + at * kColumns);
      while (take_safe_part(weights, at, target)) {
        spills.push_back({{}, static_cast<int32_t>(at / run), static_cast<int32_t>(at % run)});
        target = spills.back().weights;
      }
    }
    panel.spills = spills.size() - panel.first_spill;
  }

  template <class Take>
  static void multiply(const Input* const* rows, const Patch& patch, const Panel<kColumns>& panel,
                       const Spill* spills, Ahead ahead, const Take& take) {
    Sums<kRows, add_byte_quads<kVnni>> sums;
    sums.walk(rows, patch, panel.steps(), ahead);
    for (const Spill& spill : std::span(spills + panel.first_spill, panel.spills))
      sums.step(rows, patch.taps[spill.tap] + spill.at,
                reinterpret_cast<const char*>(spill.weights));
    sums.give(take);
  }
};

}  // namespace corert
