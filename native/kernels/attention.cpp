// softmax(scale * query * key' + bias) * value, a few queries at a time, so that the scores never
// leave the cache.
#include "loops.h"
#include "softmax.h"
#include "tile.h"

namespace corert {
namespace {

constexpr int64_t kQueriesAtOnce = 4 * kTileRows;

struct Head {
  Matrix query, key, value, bias, output;  // `bias.data` may be null.
  int64_t queries, keys;
};

struct Attention {
  int64_t depth, value_depth;
  float scale;
  bool zero_nan;
  float fill;  // A bias this low takes its score's place, even that of NaN. NaN if none does.

  int64_t scratch_floats(int64_t keys) const {
    const int64_t padded_keys = round_up(keys, kTileColumns),
                  padded_depth = round_up(value_depth, kTileColumns);
    return padded_keys * (depth + padded_depth + kQueriesAtOnce) + kQueriesAtOnce * padded_depth;
  }

  void run(const Head& head, float* scratch) const {
    const int64_t panel_keys = round_up(head.keys, kTileColumns),
                  panel_depth = round_up(value_depth, kTileColumns),
                  padded_keys = round_up(head.keys, kLanes);
    float* keys = scratch;
    float* values = keys + panel_keys * depth;
    const Matrix scores{values + panel_keys * panel_depth, padded_keys};
    const Matrix mixed{scores.data + kQueriesAtOnce * panel_keys, panel_depth};
    pack(head, keys, values);

    for (int64_t first = 0; first < head.queries; first += kQueriesAtOnce) {
      const int64_t rows = std::min(kQueriesAtOnce, head.queries - first);
      multiply_panels(head.query.from(first, 0), keys, scores, rows, padded_keys, depth);
      // Each pass goes over all the rows, so that their long chains of arithmetic overlap.
      float largest[kQueriesAtOnce], sums[kQueriesAtOnce];
      for (int64_t row = 0; row < rows; ++row) {
        prefetch_next(head.key, first + row);
        mask(scores.row(row), head.bias.data ? head.bias.row(first + row) : nullptr, head.keys);
        largest[row] = largest_of(scores.row(row), padded_keys);
      }
      for (int64_t row = 0; row < rows; ++row) {
        prefetch_next(head.value, first + row);
        prefetch_next(head.query, first + row);
        sums[row] = exponentiate(scores.row(row), padded_keys, largest[row]);
      }
      for (int64_t row = 0; zero_nan && row < rows; ++row)
        if (sums[row] != sums[row]) {
          std::fill_n(scores.row(row), padded_keys, 0.0f);
          sums[row] = 1;
        }
      multiply_panels(scores, values, mixed, rows, round_up(value_depth, kLanes), head.keys);
      for (int64_t row = 0; row < rows; ++row) {
        prefetch_next(head.output, first + row);
        const float factor = 1 / sums[row], *from = mixed.row(row);
        float* to = head.output.row(first + row);
#pragma omp simd
        for (int64_t at = 0; at < value_depth; ++at) to[at] = from[at] * factor;
      }
    }
  }

 private:
  void pack(const Head& head, float* keys, float* values) const {
    for (int64_t first = 0; first < head.keys; first += kTileColumns) {
      const int64_t count = std::min<int64_t>(kTileColumns, head.keys - first);
      if (count < kTileColumns) std::fill_n(keys + first * depth, kTileColumns * depth, 0.0f);
      transpose([&](int64_t key) { return head.key.row(first + key); }, count, depth,
                keys + first * depth, kTileColumns);
      for (int64_t at = first * depth; at < (first + kTileColumns) * depth; at += kLanes)
        store(keys + at, load(keys + at) * scale);
    }
    for (int64_t first = 0; first < value_depth; first += kTileColumns)
      for (int64_t key = 0; key < head.keys; ++key) {
        float* to = values + first * head.keys + key * kTileColumns;
        const float* from = head.value.row(key) + first;
        if (first + kTileColumns <= value_depth)
          for (int at = 0; at < kTileColumns; at += kLanes) store(to + at, load(from + at));
        else
          std::fill(std::copy_n(from, value_depth - first, to), to + kTileColumns, 0.0f);
      }
  }

  // Adds the bias to one query's scores, and pads them with minus infinity.
  void mask(float* scores, const float* bias, int64_t keys) const {
    if (const float limit = fill; bias) {
#pragma omp simd
      for (int64_t at = 0; at < keys; ++at)
        scores[at] = bias[at] + (bias[at] <= limit ? 0 : scores[at]);
    }
    Integers lane;
    for (int index = 0; index < kLanes; ++index) lane[index] = index;
    if (const int rest = keys % kLanes) {
      float* last = scores + keys - rest;
      store(last, lane < rest ? load(last) : splat(kMinusInfinity));
    }
  }

  // A head's rows are short and far apart, which the processor does not foresee. The next head's
  // usually lie right after them.
  void prefetch_next(Matrix matrix, int64_t token) const {
    for (int64_t at = depth; at < 2 * depth; at += 16) fetch(matrix.row(token) + at);
  }
};

// Operands: query, key, value, bias or none, offsets or none, output. The tensors are
// [batch, heads, tokens, depth] with dense depth, and the bias is [batch, heads, queries, keys].
//
// With offsets, the batch is one, and its tokens are sequences laid end to end. The bias is then a
// flat run of one [bias_heads, length, length] block for each sequence.
Step attention(const Operands& operands, const Attributes& attributes) {
  require(operands.size() == 6, "attention takes five inputs");
  const Operand &query = operands[0], &key = operands[1], &value = operands[2], &bias = operands[3],
                &offsets = operands[4], &output = operands[5];
  for (const Operand& each : {query, key, value, output})
    require(each.is<float>() && each.rank() == 4 && each.dense(3) &&
                each.shape[0] == query.shape[0] && each.shape[1] == query.shape[1],
            "attention takes float32 [batch, heads, tokens, depth]");
  const int64_t batch = query.shape[0], heads = query.shape[1], queries = query.shape[2],
                keys = key.shape[2], bias_heads = attributes.integer("bias_heads");
  require(key.shape[3] == query.shape[3] && value.shape[2] == keys && keys > 0 &&
              output.shape[2] == queries && output.shape[3] == value.shape[3],
          "query, key and value do not fit each other");
  const bool packed = offsets.present(), biased = bias.present();
  const int64_t sequences = packed ? offsets.size() - 1 : batch;
  if (packed)
    require(batch == 1 && keys == queries && sequences >= 0 &&
                offsets.is_dense<int64_t>({sequences + 1}) &&
                (bias_heads == 1 || bias_heads == heads) &&
                (!biased || bias.is_dense<float>({bias.size()})),
            "packed attention takes one run of tokens, int64 offsets and a flat bias");
  else if (biased)
    require(bias.is<float>() && bias.shape == Dims{batch, heads, queries, keys} && bias.dense(3),
            "the bias must be float32 [batch, heads, queries, keys]");

  const Attention kernel{
      query.shape[3], value.shape[3], static_cast<float>(attributes.number("scale")),
      attributes.integer("zero_nan") != 0,
      attributes.values.contains("fill") ? static_cast<float>(attributes.number("fill"))
                                         : std::numeric_limits<float>::quiet_NaN()};
  const int64_t scratch = round_up(kernel.scratch_floats(keys), 16);
  const auto run = [=](const Call& call) {
    const int64_t* bounds = call.at<int64_t>(4);
    const auto matrix = [&](size_t operand, int64_t item, int64_t head, int64_t token) {
      const Dims& strides = operands[operand].strides;
      return Matrix{
          call.at<float>(operand) + item * strides[0] + head * strides[1] + token * strides[2],
          strides[2]};
    };
    int64_t bias_start = 0;
    for (int64_t sequence = 0; sequence < sequences; ++sequence) {
      const int64_t item = packed ? 0 : sequence, first = packed ? bounds[sequence] : 0,
                    length = packed ? bounds[sequence + 1] - first : keys;
      require(first >= 0 && length >= 0 && first + length <= keys, "an offset is out of range");
      require(!packed || !biased || bias_start + bias_heads * length * length <= bias.size(),
              "the bias is too short");
      if (length == 0) continue;
      parallel_for(heads, length * length * kernel.depth,
                   [&](int64_t begin, int64_t end, int thread) {
                     for (int64_t head = begin; head < end; ++head) {
                       Matrix added{};
                       if (biased)
                         added = packed ? Matrix{call.at<float>(3) + bias_start +
                                                     head % bias_heads * length * length,
                                                 length}
                                        : matrix(3, item, head, 0);
                       kernel.run({matrix(0, item, head, first), matrix(1, item, head, first),
                                   matrix(2, item, head, first), added,
                                   matrix(5, item, head, first), packed ? length : queries, length},
                                  static_cast<float*>(call.scratch) + thread * scratch);
                     }
                   });
      bias_start += bias_heads * length * length;
    }
    // Tokens after the last sequence only fill the batch, but later steps read them.
    for (int64_t token = packed ? std::max<int64_t>(bounds[sequences], 0) : queries;
         token < queries; ++token)
      for (int64_t head = 0; head < heads; ++head)
        std::fill_n(matrix(5, 0, head, token).data, kernel.value_depth, 0.0f);
  };
  return {run, omp_get_max_threads() * scratch * 4};
}

const Registration kAttention("attention", attention);

}  // namespace
}  // namespace corert
