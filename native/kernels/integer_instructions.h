// The multiply-adds of the integer product.
#pragma once

#include "simd.h"
#include "step.h"

namespace corert {

// Calls `make` with a constant that says whether to use VNNI.
template <class Make>
Step with_vnni([[maybe_unused]] const Attributes& attributes, const Make& make) {
#if defined(__AVX512F__)
  if (attributes.integer("vnni")) return make(std::true_type());
#endif
  return make(std::false_type());
}

// AMD's cores have four vector pipes that add integers, of which two multiply. Intel's have two.
inline bool has_spare_adders() {
#if defined(__x86_64__)
  return __builtin_cpu_is("amd");
#else
  return false;
#endif
}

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
template <bool kVnni>
void add_spent_word_pairs(Integers& sum, Integers left, Integers right) {
  if constexpr (kVnni) return add_word_pairs<true>(sum, left, right);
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

template <bool>
constexpr auto add_spent_word_pairs = add_word_pairs<false>;

inline void add_narrow_byte_quads(Integers& sum, TwoSteps inputs, TwoSteps weights) {
  add_byte_quads<false>(sum, inputs.first, weights.first);
  add_byte_quads<false>(sum, inputs.second, weights.second);
}
#endif

}  // namespace corert
