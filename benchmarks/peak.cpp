// Prints this core's float32 multiply-add rate in GFLOP/s.
#include <algorithm>
#include <chrono>
#include <cstdio>

#ifdef __AVX512F__
constexpr int kLanes = 16;
#elif defined(__AVX__)
constexpr int kLanes = 8;
#else
constexpr int kLanes = 4;
#endif
using Vector = float __attribute__((vector_size(4 * kLanes)));

// Enough independent chains to hide the latency, and few enough to stay in registers.
constexpr int kChains = 12;
constexpr long kSteps = 20'000'000;
volatile float opaque = 0.5f;

int main() {
  double best = 0;
  for (int round = 0; round < 12; ++round) {
    const Vector factor = Vector{} + opaque;
    Vector sums[kChains];
    for (Vector& sum : sums) sum = Vector{} + opaque;
    const auto start = std::chrono::steady_clock::now();
    for (long step = 0; step < kSteps; ++step) {
#pragma GCC unroll 12
      for (Vector& sum : sums) sum = sum * factor + factor;
    }
    for (const Vector& sum : sums)
      for (int lane = 0; lane < kLanes; ++lane) opaque = sum[lane] / 2;
    const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
    best = std::max(best, 2.0 * kLanes * kChains * kSteps / taken.count() / 1e9);
  }
  std::printf("%f\n", best);
}
