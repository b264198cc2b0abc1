// Functions of whole vectors. They keep NaN, and the precision of results near zero.
#pragma once

#include "simd.h"

namespace corert::lanes {

inline Floats magnitude(Floats x) {
  return reinterpret_cast<Floats>(reinterpret_cast<Integers>(x) & 0x7fffffff);
}

inline Floats clip(Floats x, float low, float high) {
  return minimum(splat(high), maximum(splat(low), x));
}

// The terms run from the highest power to the constant.
inline Floats polynomial(Floats x, std::initializer_list<float> terms) {
  Floats sum = splat(*terms.begin());
#pragma GCC unroll 8
  for (size_t index = 1; index < terms.size(); ++index) sum = sum * x + terms.begin()[index];
  return sum;
}

// Unlike `exponential`, it is good to the last place over the whole range of float32.
inline Floats exp(Floats x) {
  x = clip(x, -105, 89);
  const Floats shifted = x * 1.44269504f + kRounder, whole = shifted - kRounder;
  const Floats rest = x - whole * 0.693359375f + whole * 2.12194440e-4f;
  const Integers power =
      reinterpret_cast<Integers>(shifted) - reinterpret_cast<Integers>(splat(kRounder));
  const auto two_to = [](Integers n) { return reinterpret_cast<Floats>(((n + 127) & 255) << 23); };
  return polynomial(rest, {1.f / 5040, 1.f / 720, 1.f / 120, 1.f / 24, 1.f / 6, 0.5f, 1, 1}) *
         two_to(power >> 1) * two_to(power - (power >> 1));
}

inline Floats sigmoid(Floats x) { return 1 / (1 + exponential(clip(-x, -88, 88))); }

// Near zero the quotient cancels, and the series takes over.
inline Floats tanh(Floats x) {
  const Floats power = exponential(-2 * magnitude(x)), far = (1 - power) / (1 + power);
  const Floats near = x * polynomial(x * x, {62.f / 2835, -17.f / 315, 2.f / 15, -1.f / 3, 1});
  return x * x < 0.09f ? near : x < 0 ? -far : far;
}

// Away from zero it is formula 7.1.26 of Abramowitz and Stegun.
inline Floats erf(Floats x) {
  const Floats t = 1 / (1 + 0.3275911f * magnitude(x));
  const Floats tail =
      polynomial(t, {1.061405429f, -1.453152027f, 1.421413741f, -0.284496736f, 0.254829592f, 0});
  const Floats far = 1 - tail * exponential(-x * x);
  const Floats near = polynomial(x * x, {-1.f / 1320, 1.f / 216, -1.f / 42, 0.1f, -1.f / 3, 1});
  return x * x < 0.25f ? 1.12837917f * x * near : x < 0 ? -far : far;
}

// By the series of log(1 + p) = 2 atanh(p / (2 + p)).
inline Floats softplus(Floats x) {
  const Floats power = exponential(-magnitude(x)), z = power / (2 + power);
  return maximum(x, Floats{}) +
         z * polynomial(z * z, {2.f / 13, 2.f / 11, 2.f / 9, 2.f / 7, 2.f / 5, 2.f / 3, 2});
}

}  // namespace corert::lanes
