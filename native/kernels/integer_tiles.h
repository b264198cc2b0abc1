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

// A further step of one panel, for what its regular step at this place could not hold.
struct Spill {
  char weights[4 * kTileColumns];
  int64_t tap, at;
};

// What a panel's steps follow. `scales` and `totals` are as in `ColumnFactors`.
template <int kColumns>
struct alignas(64) Panel {
  float scales[kColumns];
  int32_t totals[kColumns];
  size_t first_spill, spills;

  char* steps() { return reinterpret_cast<char*>(this + 1); }
  const char* steps() const { return reinterpret_cast<const char*>(this + 1); }
  std::span<const Spill> spills_among(const Spill* all) const {
    return {all + first_spill, spills};
  }
};

// A step takes four bytes of each row and of each column. Some formats take two steps at once.
struct TwoSteps {
  Integers first, second;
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

// As `add_word_pairs`, for operands that are not needed afterwards.
inline void add_spent_word_pairs(Integers& sum, Integers left, Integers right) {
  asm("vpmaddwd %2, %1, %1; vpaddd %1, %0, %0" : "+v"(sum), "+v"(left) : "v"(right));
}

// Four products at a time are added in 16 bits. The ones stay in memory, for want of a register.
inline void add_narrow_byte_quads(Integers& sum, TwoSteps inputs, TwoSteps weights) {
  static constexpr Integers kOnes = Integers{} + 0x10001;
  asm("vpmaddubsw %2, %1, %0" : "=v"(inputs.first) : "v"(inputs.first), "v"(weights.first));
  asm("vpmaddubsw %2, %1, %0" : "=v"(inputs.second) : "v"(inputs.second), "v"(weights.second));
  asm("vpaddw %2, %1, %1; vpmaddwd %3, %1, %1; vpaddd %1, %0, %0"
      : "+v"(sum), "+v"(inputs.first)
      : "v"(inputs.second), "m"(kOnes));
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

constexpr auto add_spent_word_pairs = add_word_pairs<false>;

inline void add_narrow_byte_quads(Integers& sum, TwoSteps inputs, TwoSteps weights) {
  add_byte_quads<false>(sum, inputs.first, weights.first);
  add_byte_quads<false>(sum, inputs.second, weights.second);
}
#endif

template <class Operand>
Operand step_inputs(const void* inputs) {
  if constexpr (std::is_same_v<Operand, Integers>)
    return load<int32_t>(inputs) - Integers{};
  else
    return {step_inputs<Integers>(inputs),
            step_inputs<Integers>(static_cast<const char*>(inputs) + 4)};
}

template <class Operand>
Operand step_weights(const char* step, int vector) {
  if constexpr (std::is_same_v<Operand, Integers>)
    return load<Integers>(step + vector * sizeof(Integers));
  else
    return {step_weights<Integers>(step, vector),
            step_weights<Integers>(step + 4 * kTileColumns, vector)};
}

template <int kRows, class Operand, auto add, class Input>
[[gnu::always_inline]] inline void take_step(Integers (&sums)[kRows][kTileVectors],
                                             const Input* const* rows, int64_t at,
                                             const char* step) {
  Operand columns[kTileVectors];
#pragma GCC unroll 4
  for (int vector = 0; vector < kTileVectors; ++vector)
    columns[vector] = step_weights<Operand>(step, vector);
#pragma GCC unroll 6
  for (int row = 0; row < kRows; ++row) {
    const Operand inputs = step_inputs<Operand>(rows[row] + at);
#pragma GCC unroll 4
    for (int vector = 0; vector < kTileVectors; ++vector)
      add(sums[row][vector], inputs, columns[vector]);
  }
}

// `add` takes each regular step's `Operand`s, and `add_spill` those of the `spills`.
template <int kRows, class Operand, auto add, auto add_spill = nullptr, class Input>
[[gnu::noinline]] void multiply_steps(const Input* const* given, const Patch& patch,
                                      const char* weights, Ahead ahead, int32_t* tile,
                                      [[maybe_unused]] std::span<const Spill> spills = {}) {
  constexpr int kBytes = 4 * sizeof(Operand) / sizeof(Integers);
  Integers sums[kRows][kTileVectors] = {};
  const Input* rows[kRows];
  std::copy_n(given, kRows, rows);
  for (const int64_t tap : patch.taps) {
    int64_t at = tap;
    do {
      fetch(ahead.address += ahead.pace);
      take_step<kRows, Operand, add>(sums, rows, at, weights);
      weights += kBytes * kTileColumns;
    } while ((at += kBytes / sizeof(Input)) < tap + patch.run);
  }
  if constexpr (!std::is_null_pointer_v<decltype(add_spill)>)
    for (const Spill& spill : spills)
      take_step<kRows, Integers, add_spill>(sums, rows, patch.taps[spill.tap] + spill.at,
                                            spill.weights);
#pragma GCC unroll 6
  for (int row = 0; row < kRows; ++row)
#pragma GCC unroll 4
    for (int vector = 0; vector < kTileVectors; ++vector)
      store(tile + row * kBlockColumns + vector * kLanes, sums[row][vector]);
}

}  // namespace corert
