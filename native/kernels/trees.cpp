// Tree ensembles, and the look-up of categories. corert/compiler/ops/ml_forest.py makes the tables,
// explains them, and vouches for the indices in them.
#include <bit>
#include <limits>

#include "loops.h"
#include "simd.h"

namespace corert {
namespace {

struct Column {
  int32_t feature, first_cut, cuts;
};
struct Test {
  int32_t column, low, width, yes, no;
};
struct Tree {
  int32_t start, first_leaf, first_test, tests;
};

// An integer in the order of the floats, so that flushing denormals cannot move a threshold.
template <class Value>
auto ordered(Value value) {
  using Key = std::conditional_t<sizeof(Value) == 4, int32_t, int64_t>;
  const Key bits = std::bit_cast<Key>(value), sign = bits >> (8 * sizeof(Key) - 1);
  return ((bits & std::numeric_limits<Key>::max()) ^ sign) - sign;
}

// How many of `count` sorted cuts lie below each key. The searches advance together.
template <size_t kKeys, class Key>
std::array<int32_t, kKeys> search(const std::array<Key, kKeys>& keys, const Key* cuts,
                                  int32_t count) {
  std::array<int32_t, kKeys> below{};
  for (; count > 0; count /= 2) {
    const int32_t half = (count + 1) / 2;
    for (size_t index = 0; index < kKeys; ++index)
      below[index] += half & -(cuts[below[index] + half - 1] < keys[index]);
  }
  return below;
}

// The same, by comparing whole vectors of keys with every cut.
template <size_t kKeys>
std::array<int32_t, kKeys> tally(const std::array<int32_t, kKeys>& keys, const int32_t* cuts,
                                 int32_t count) {
  Integers below[kKeys / kLanes] = {};
#pragma GCC unroll 2
  for (int32_t cut = 0; cut < count; ++cut)
    for (size_t index = 0; index < kKeys / kLanes; ++index)
      below[index] -= load<Integers>(&keys[index * kLanes]) > cuts[cut];
  return load<std::array<int32_t, kKeys>>(below);
}

// Ranks `rows` values, and fills up the last group of four vectors with anything.
template <class Value, class Rank>
void rank_column(const Value* values, int64_t stride, int64_t rows, const void* all_cuts,
                 const Column& column, Rank* ranks) {
  using Key = decltype(ordered(Value{}));
  constexpr int64_t kGroup = 4 * kLanes;
  const Key* cuts = static_cast<const Key*>(all_cuts) + column.first_cut;
  std::array<Value, kGroup> group{};
  for (int64_t row = 0; row < rows; row += kGroup) {
    const int64_t end = std::min(kGroup, rows - row);
#pragma GCC unroll 8
    for (int64_t index = 0; index < end; ++index) group[index] = values[(row + index) * stride];
    std::array<Key, kGroup> keys;
    std::transform(group.begin(), group.end(), keys.begin(), ordered<Value>);
    const auto below = [&] {
      if constexpr (sizeof(Key) == 4)
        if (column.cuts <= 64 * kLanes) return tally(keys, cuts, column.cuts);
      return search(keys, cuts, column.cuts);
    }();
    for (int64_t index = 0; index < kGroup; ++index)
      ranks[row + index] = (below[index] + 1) & -(group[index] == group[index]);
  }
}

// Puts every row of the tile to every test, a vector of rows at a time.
struct Sweep {
  using Rank = uint8_t;
  using Ranks = Rank __attribute__((vector_size(sizeof(Floats))));
  using Signed = int8_t __attribute__((vector_size(sizeof(Floats))));
  static constexpr int64_t kVectorsInTile = 8, kWidth = sizeof(Ranks);
  static constexpr int64_t kRows = kVectorsInTile * kWidth;

  static void find_leaves(const Tree& tree, const Test* tests, const Rank* ranks, int64_t,
                          Rank* leaves) {
    Ranks heading[kVectorsInTile];
    for (Ranks& vector : heading) vector = Ranks{} + Rank(tree.start);
    for (const Test *test = tests + tree.first_test, *end = test + tree.tests; test < end; ++test) {
      const Rank* column = ranks + test->column * kRows;
      // Moved by half the range, since x86 compares only signed integers in one instruction.
      const Rank low = test->low ^ 128, no = test->no, change = test->no ^ test->yes;
      const int8_t width = test->width ^ 128;
#pragma GCC unroll 8
      for (int index = 0; index < kVectorsInTile; ++index) {
        const Signed fails = Signed(load<Ranks>(column + index * kWidth) - low) > width;
        heading[index] ^= fails ? Ranks{} : Ranks(heading[index] == no) & change;
      }
    }
    for (int index = 0; index < kVectorsInTile; ++index)
      store(leaves + index * kWidth, heading[index]);
  }
};

// Takes the rows down a level at a time, so that no load waits for the one before it.
struct Descent {
  using Rank = uint32_t;
  static constexpr int64_t kRows = 1024;

  static void find_leaves(const Tree& tree, const Test* tests, const Rank* ranks, int64_t rows,
                          Rank* leaves) {
    int32_t places[kRows], moving[kRows];
    std::fill_n(places, rows, tree.start);
    std::iota(moving, moving + rows, 0);
    for (int64_t count = tree.start < 0 ? 0 : rows; count > 0;) {
      int64_t kept = 0;
      for (int64_t index = 0; index < count; ++index) {
        const int32_t row = moving[index];
        const Test& test = tests[places[row]];
        const bool passes = ranks[test.column * kRows + row] - test.low <= uint32_t(test.width);
        const int32_t next = test.no ^ ((test.yes ^ test.no) & -passes);
        places[row] = next;
        moving[kept] = row;
        kept += next >= 0;
      }
      count = kept;
    }
    for (int64_t row = 0; row < rows; ++row) leaves[row] = ~places[row];
  }
};

template <class Leaf, class Combine>
void score_leaves(const Leaf* leaves, int64_t rows, const float* weights, const int32_t* targets,
                  int64_t width, int64_t outputs, float* __restrict scores, Combine combine) {
  if (outputs == 1) {
#pragma GCC unroll 8
    for (int64_t row = 0; row < rows; ++row)
      scores[row] = combine(scores[row], weights[leaves[row]]);
  } else if (width == 1) {
    for (int64_t row = 0; row < rows; ++row) {
      float& score = scores[row * outputs + targets[leaves[row]]];
      score = combine(score, weights[leaves[row]]);
    }
  } else {
    for (int64_t row = 0; row < rows; ++row, scores += width)
      for (int64_t index = 0; index < width; ++index)
        scores[index] = combine(scores[index], weights[leaves[row] * width + index]);
  }
}

template <class Value, class Method>
Step forest_by(const Operands& operands, bool sums) {
  using Rank = typename Method::Rank;
  constexpr int64_t kRows = Method::kRows;
  const Operand& x = operands[0];
  require(operands[2].is<decltype(ordered(Value{}))>(), "the features have another type");
  const int64_t columns = operands[1].shape[0], trees = operands[4].shape[0];
  const int64_t width = operands[5].shape[1], outputs = operands[7].shape[1];
  const int64_t thread_bytes = round_up(columns * kRows * sizeof(Rank), 64);
  const auto score_tile = [=](const Call& call, int64_t first, Rank* ranks) {
    const int64_t rows = std::min(kRows, x.shape[0] - first);
    for (int64_t index = 0; index < columns; ++index) {
      const Column& column = call.at<Column>(1)[index];
      rank_column(call.at<Value>(0) + first * x.strides[0] + column.feature * x.strides[1],
                  x.strides[0], rows, call.data[2], column, ranks + index * kRows);
    }
    float* scores = call.at<float>(7) + first * outputs;
    std::fill_n(scores, rows * outputs, sums ? 0 : -std::numeric_limits<float>::infinity());
    for (int64_t index = 0; index < trees; ++index) {
      const Tree& tree = call.at<Tree>(4)[index];
      alignas(64) Rank leaves[kRows];
      Method::find_leaves(tree, call.at<Test>(3), ranks, rows, leaves);
      const auto score_with = [&](auto combine) {
        score_leaves(leaves, rows, call.at<float>(5) + tree.first_leaf * width,
                     call.at<int32_t>(6) + tree.first_leaf, width, outputs, scores, combine);
      };
      sums ? score_with(std::plus()) : score_with([](float a, float b) { return a > b ? a : b; });
    }
  };
  const auto run = [=](const Call& call) {
    const auto share = [&](int64_t begin, int64_t end, int thread) {
      auto* ranks =
          reinterpret_cast<Rank*>(static_cast<char*>(call.scratch) + thread * thread_bytes);
      for (int64_t tile = begin; tile < end; ++tile) score_tile(call, tile * kRows, ranks);
    };
    parallel_for(divide_up(x.shape[0], kRows), kRows * trees * 8, share);
  };
  return {run, thread_bytes * omp_get_max_threads()};
}

// Operands: features [rows, features]; the tables columns, cuts, tests, trees, weights and
// targets; and scores [rows, outputs].
Step forest(const Operands& operands, const Attributes& attributes) {
  require(operands.size() == 8 && operands[0].rank() == 2 && operands[7].rank() == 2 &&
              operands[7].is_dense<float>({operands[0].shape[0], operands[7].shape[1]}),
          "features and scores must be matrices with the same rows");
  require(operands[0].shape[1] >= attributes.integer("features"),
          "the trees test a feature that the input lacks");
  const auto table = [&](size_t index, int64_t row_bytes) {
    const Operand& operand = operands[index];
    require(operand.rank() == 2 && operand.is_dense<int32_t>({operand.shape[0], row_bytes / 4}),
            "a table of the trees is malformed");
  };
  table(1, sizeof(Column)), table(3, sizeof(Test)), table(4, sizeof(Tree)), table(6, 4);
  require(operands[5].rank() == 2 && operands[5].is_dense<float>(operands[5].shape) &&
              (operands[5].shape[1] == 1 || operands[5].shape[1] == operands[7].shape[1]),
          "a leaf must weigh one output, or all of them");
  const std::string& method = attributes.text("method");
  const bool sums = attributes.integer("sums");
  Step step = with_type<float, double>(operands[0], [&]<class Value>(Value) {
    return method == "sweep" ? forest_by<Value, Sweep>(operands, sums)
                             : forest_by<Value, Descent>(operands, sums);
  });
  step.implementation = method;
  return step;
}

// Operands: values [count], sorted keys of their type, and int64 places [count]. NaN may be the
// last key. A value that is no key gets the number of keys, or with `strict` is an error.
Step look_up(const Operands& operands, const Attributes& attributes) {
  const int64_t count = operands.at(0).size(), known = operands.at(1).size();
  const bool strict = attributes.integer("strict");
  return with_type<int64_t, float, double>(operands[0], [&]<class Value>(Value) -> Step {
    require(operands[0].dense() && operands[1].is_dense<Value>({known}) &&
                operands.at(2).is_dense<int64_t>(operands[0].shape),
            "values and keys must be dense, and of one type");
    return {[=](const Call& call) {
      const Value* keys = call.at<Value>(1);
      for (int64_t index = 0; index < count; ++index) {
        const Value value = call.at<Value>(0)[index];
        const bool missing = value != value;
        const int64_t place =
            missing ? std::max<int64_t>(known - 1, 0) : search<1>({value}, keys, known)[0];
        const bool found =
            place < known && (missing ? keys[place] != keys[place] : keys[place] == value);
        if (strict && !found)
          throw std::out_of_range("a category is not among those that the model was trained on");
        call.at<int64_t>(2)[index] = found ? place : known;
      }
    }};
  });
}

const Registration kForest("forest", forest);
const Registration kLookUp("look_up", look_up);

}  // namespace
}  // namespace corert
