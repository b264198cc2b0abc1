// What every step is made of. A factory sees shapes and attributes once, checks them, and returns
// a function that sees only pointers.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <stdexcept>
#include <string>
#include <type_traits>
#include <variant>
#include <vector>

namespace corert {

using Dims = std::vector<int64_t>;

inline void require(bool holds, const char* expectation) {
  if (!holds) throw std::invalid_argument(expectation);
}

// An index that came from data, counted from the end when negative.
inline int64_t checked_index(int64_t index, int64_t size) {
  if (index < -size || index >= size)
    throw std::out_of_range("index " + std::to_string(index) + " is outside an axis of size " +
                            std::to_string(size));
  return index < 0 ? index + size : index;
}

constexpr int64_t divide_up(int64_t value, int64_t unit) { return (value + unit - 1) / unit; }
constexpr int64_t round_up(int64_t value, int64_t unit) { return divide_up(value, unit) * unit; }

// A strided tensor without its data. Strides count elements, and may be zero or negative.
struct Operand {
  char kind = 0;  // NumPy's letter: f, i, u or b. Zero for an optional operand that is absent.
  int64_t item_bytes = 0;
  Dims shape, strides;

  bool present() const { return kind != 0; }
  size_t rank() const { return shape.size(); }
  int64_t size() const {
    int64_t size = 1;
    for (int64_t extent : shape) size *= extent;
    return size;
  }
  template <class T>
  bool is() const {
    const char letter = std::is_same_v<T, bool>       ? 'b'
                        : std::is_floating_point_v<T> ? 'f'
                        : std::is_signed_v<T>         ? 'i'
                                                      : 'u';
    return kind == letter && item_bytes == sizeof(T);
  }
  bool same_type(const Operand& other) const {
    return kind == other.kind && item_bytes == other.item_bytes;
  }
  // Row-major with no gaps, from axis `first` on.
  bool dense(size_t first = 0) const {
    int64_t expected = 1;
    for (size_t axis = rank(); axis-- > first; expected *= shape[axis])
      if (shape[axis] != 1 && strides[axis] != expected) return size() == 0;
    return true;
  }
  template <class T>
  bool is_dense(const Dims& expected) const {
    return is<T>() && shape == expected && dense();
  }
};
using Operands = std::vector<Operand>;

// Calls `function(T{})` for the one type of the list that the operand has.
template <class T, class... Rest, class Function>
auto with_type(const Operand& operand, Function function) {
  if constexpr (sizeof...(Rest) > 0) {
    if (!operand.is<T>()) return with_type<Rest...>(operand, function);
  } else {
    require(operand.is<T>(), "this element type is not supported here");
  }
  return function(T{});
}

struct Attributes {
  using Value = std::variant<int64_t, double, std::string, Dims, std::vector<double>,
                             std::vector<std::string>>;
  std::map<std::string, Value> values;

  int64_t integer(const char* name) const { return std::get<int64_t>(at(name)); }
  const std::string& text(const char* name) const { return std::get<std::string>(at(name)); }
  Dims integers(const char* name) const { return std::get<Dims>(at(name)); }
  double number(const char* name) const {
    const auto* whole = std::get_if<int64_t>(&at(name));
    return whole ? static_cast<double>(*whole) : std::get<double>(at(name));
  }
  std::vector<double> numbers(const char* name) const {
    const auto* whole = std::get_if<Dims>(&at(name));
    return whole ? std::vector<double>(whole->begin(), whole->end())
                 : std::get<std::vector<double>>(at(name));
  }
  std::vector<std::string> texts(const char* name) const {
    const auto* empty = std::get_if<Dims>(&at(name));
    if (empty && empty->empty()) return {};
    return std::get<std::vector<std::string>>(at(name));
  }

 private:
  const Value& at(const char* name) const {
    const auto found = values.find(name);
    if (found == values.end()) throw std::invalid_argument(std::string("no attribute ") + name);
    return found->second;
  }
};

// One run's pointers, in the order of the operands. An absent operand's pointer is null.
struct Call {
  void* const* data;
  void* scratch;

  template <class T>
  T* at(size_t operand) const {
    return static_cast<T*>(data[operand]);
  }
};

// Set by a step that wants operand 1, its weights, in a layout of its own. `pack` gets them with
// the strides that the factory saw, and zeroed bytes to fill. Equal names must mean equal bytes for
// equal weights.
struct Packing {
  std::string name;
  int64_t bytes = 0;
  std::function<void(const void* weights, void* packed)> pack;
};

struct Step {
  std::function<void(const Call&)> run;
  int64_t scratch_bytes = 0;  // Aligned to 64 bytes, and not kept between runs.
  std::string implementation = {};
  Packing packing = {};
  // Whether NaN or infinity can end as another value than it should. Such a step then performs an
  // invalid operation, as a comparison with NaN is, and the plan looks for the processor's flag.
  bool needs_finite = false;
};

using Factory = Step (*)(const Operands&, const Attributes&);
using Registry = std::map<std::string, Factory>;

// Each shared library has a registry of its own.
inline Registry& registry() {
  static Registry factories;
  return factories;
}

struct Registration {
  Registration(const char* name, Factory factory) { registry()[name] = factory; }
};

}  // namespace corert
