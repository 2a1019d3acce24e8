#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "cc/base/data_type.h"
#include "cc/base/dims.h"
#include "cc/base/error.h"

namespace cpuopt {

// A node's attributes. A scalar is a list of one, and a bool is an integer.
class Attributes {
 public:
  struct Value {
    Dims ints;
    std::vector<float> floats;
    std::vector<std::string> strings;
    std::vector<Attributes> nested;  // each with its op's name as the attribute "op"
  };

  Value& operator[](const std::string& name) { return values_[name]; }

  bool Has(std::string_view name) const { return values_.count(name); }
  const Dims& Ints(std::string_view name) const { return Find(name).ints; }
  const std::vector<float>& Floats(std::string_view name) const { return Find(name).floats; }
  const std::vector<std::string>& Strings(std::string_view name) const { return Find(name).strings; }
  const std::vector<Attributes>& Nested(std::string_view name) const { return Find(name).nested; }
  int64_t Int(std::string_view name) const { return Only(Ints(name), name); }
  float Float(std::string_view name) const { return Only(Floats(name), name); }
  const std::string& String(std::string_view name) const { return Only(Strings(name), name); }

 private:
  const Value& Find(std::string_view name) const {
    const auto found = values_.find(name);
    Require(found != values_.end(), "Missing attribute ", name);
    return found->second;
  }

  template <class List>
  static const typename List::value_type& Only(const List& list, std::string_view name) {
    Require(list.size() == 1, "Attribute ", name, " must have one value");
    return list[0];
  }

  std::map<std::string, Value, std::less<>> values_;
};

// Every node has this attribute too. TensorFlow refuses a few more shapes with oneDNN on than with it off.
inline constexpr char kStockUsesOneDnn[] = "stock_uses_onednn";

struct Operand {
  Dims shape;
  DataType type = DataType::kFloat32;
  bool constant = false;  // a weight, from which packed copies may be cached
  bool cold = false;      // a part of a larger tensor, and not in the cache however small it is
  bool is_shape = false;  // the input holds a shape, and `shape` is its values

  int64_t rank() const { return shape.size(); }
  int64_t size() const { return Product(shape); }
  int64_t bytes() const { return is_shape ? 0 : size() * InfoOf(type).bytes; }
};

// Everything that a plan may depend on.
struct Problem {
  const Attributes& attributes;
  std::vector<Operand> inputs;
  int threads;
  bool cold_output = false;
  // What an op that computes in float32 is asked to store. As bytes, x becomes x / step + zero_point.
  DataType output_type = DataType::kFloat32;
  float output_step = 1;
  int output_zero_point = 0;
};

}  // namespace cpuopt
