// Normalisation over groups of channels, and over neighbouring channels.
#include <cmath>

#include "loops.h"

namespace corert {
namespace {

// One item's [channels, space] block, stored either way round.
struct Block {
  int64_t channels, space;
  bool channels_last;

  // totals[channel] = the sum over space of term(value - centers[channel]). Short runs are added in
  // float32, and the runs in float64, so that a long signal loses no precision.
  template <class Term>
  void sum(const float* data, const float* centers, float* partial, double* totals,
           Term term) const {
    const int64_t run = channels_last ? 64 : 1024;
    std::fill_n(totals, channels, 0.0);
    if (channels_last) {
      for (int64_t first = 0; first < space; first += run) {
        std::fill_n(partial, channels, 0.0f);
        for (int64_t at = first; at < std::min(first + run, space); ++at)
#pragma omp simd
          for (int64_t channel = 0; channel < channels; ++channel)
            partial[channel] += term(data[at * channels + channel] - centers[channel]);
        for (int64_t channel = 0; channel < channels; ++channel)
          totals[channel] += partial[channel];
      }
      return;
    }
    for (int64_t channel = 0; channel < channels; ++channel)
      for (int64_t first = 0; first < space; first += run) {
        const float *values = data + channel * space, center = centers[channel];
        const int64_t end = std::min(first + run, space);
        float part = 0;
#pragma omp simd reduction(+ : part)
        for (int64_t at = first; at < end; ++at) part += term(values[at] - center);
        totals[channel] += part;
      }
  }

  void apply(const float* data, const float* centers, const float* factors, const float* shifts,
             float* output) const {
    if (channels_last)
      for (int64_t at = 0; at < space * channels; at += channels)
#pragma omp simd
        for (int64_t c = 0; c < channels; ++c)
          output[at + c] = (data[at + c] - centers[c]) * factors[c] + shifts[c];
    else
      for (int64_t c = 0; c < channels; ++c)
#pragma omp simd
        for (int64_t at = c * space; at < (c + 1) * space; ++at)
          output[at] = (data[at] - centers[c]) * factors[c] + shifts[c];
  }
};

// Operands: input, scale [channels], shift [channels], output. The tensors are
// [batch, channels, space], or [batch, space, channels] with `channels_last`.
Step group_norm(const Operands& operands, const Attributes& attributes) {
  const Dims shape = operands.at(0).shape;
  require(shape.size() == 3 && operands[0].is_dense<float>(shape) &&
              operands.at(3).is_dense<float>(shape),
          "it runs on float32");
  const bool last = attributes.integer("channels_last");
  const Block block{shape[last ? 2 : 1], shape[last ? 1 : 2], last};
  const int64_t channels = block.channels, groups = attributes.integer("groups");
  require(operands[1].is_dense<float>({channels}) && operands[2].is_dense<float>({channels}) &&
              groups > 0 && channels % groups == 0,
          "each channel needs a scale, a shift and a group");
  const double epsilon = attributes.number("epsilon");
  const int64_t size = channels * block.space, members = channels / groups;
  const auto run = [=](const Call& call) {
    parallel_for(shape[0], 3 * size, [&](int64_t begin, int64_t end, int thread) {
      double* totals = static_cast<double*>(call.scratch) + thread * 2 * channels;
      float *centers = reinterpret_cast<float*>(totals + channels), *factors = centers + channels;
      const auto average = [&] {
        for (double* group = totals; group < totals + channels; group += members)
          std::fill_n(group, members,
                      std::accumulate(group, group + members, 0.0) / (members * block.space));
      };
      for (int64_t item = begin; item < end; ++item) {
        const float* input = call.at<float>(0) + item * size;
        std::fill_n(centers, channels, 0.0f);
        block.sum(input, centers, factors, totals, [](float x) { return x; });
        average();
        std::copy_n(totals, channels, centers);
        block.sum(input, centers, factors, totals, [](float x) { return x * x; });
        average();
        for (int64_t c = 0; c < channels; ++c)
          factors[c] = call.at<float>(1)[c] / std::sqrt(totals[c] + epsilon);
        block.apply(input, centers, factors, call.at<float>(2), call.at<float>(3) + item * size);
      }
    });
  };
  return {run, omp_get_max_threads() * channels * 16};
}

// Operands: input and output, [pixels, channels].
Step response_norm(const Operands& operands, const Attributes& attributes) {
  const Dims shape = operands.at(0).shape;
  const int64_t size = attributes.integer("size");
  require(shape.size() == 2 && operands[0].is_dense<float>(shape) &&
              operands.at(1).is_dense<float>(shape) && size > 0,
          "it takes float32 and a positive size");
  const float alpha = attributes.number("alpha") / size, beta = attributes.number("beta"),
              bias = attributes.number("bias");
  const int64_t channels = shape[1], below = std::min((size - 1) / 2, channels),
                above = std::min(size / 2, channels);
  return {[=](const Call& call) {
    parallel_for(shape[0], channels * 16, [&](int64_t begin, int64_t end, int) {
      for (int64_t pixel = begin; pixel < end; ++pixel) {
        const float* from = call.at<float>(0) + pixel * channels;
        float* to = call.at<float>(1) + pixel * channels;
        std::fill_n(to, channels, bias);
        for (int64_t shift = -below; shift <= above; ++shift) {
          const int64_t stop = std::min(channels, channels - shift);
#pragma omp simd
          for (int64_t c = std::max<int64_t>(0, -shift); c < stop; ++c)
            to[c] += alpha * from[c + shift] * from[c + shift];
        }
        if (beta == 0.75f)
#pragma omp simd
          for (int64_t c = 0; c < channels; ++c)
            to[c] = from[c] / std::sqrt(to[c] * std::sqrt(to[c]));
        else
          for (int64_t c = 0; c < channels; ++c) to[c] = from[c] * std::pow(to[c], -beta);
      }
    });
  }};
}

const Registration kGroupNorm("group_norm", group_norm);
const Registration kResponseNorm("response_norm", response_norm);

}  // namespace
}  // namespace corert
