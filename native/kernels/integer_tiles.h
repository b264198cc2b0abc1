// What the integer product's number formats share. A format says how a panel of weights is stored,
// and multiplies a register tile of rows by it into exact int32 sums.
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

}  // namespace corert
