#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>
#include <type_traits>

namespace cpuopt {

enum class DataType { kFloat32, kFloat64, kInt32, kInt64, kBool, kInt8, kUint8, kBfloat16 };

struct DataTypeInfo {
  std::string_view name;
  size_t bytes;
};

// In the order of the enumeration.
inline constexpr std::array<DataTypeInfo, 8> kDataTypes = {{{"float32", 4},
                                                            {"float64", 8},
                                                            {"int32", 4},
                                                            {"int64", 8},
                                                            {"bool", 1},
                                                            {"int8", 1},
                                                            {"uint8", 1},
                                                            {"bfloat16", 2}}};

constexpr const DataTypeInfo& InfoOf(DataType type) { return kDataTypes[static_cast<size_t>(type)]; }

// A pointer to elements whose type is known only at run time.
template <class Void>
struct Elements {
  template <class T>
  using Pointer = std::conditional_t<std::is_const_v<Void>, const T*, T*>;

  Elements(Pointer<float> floats = nullptr) : data(floats) {}
  Elements(Void* data, DataType type) : data(data), type(type) {}
  operator Elements<const void>() const { return {data, type}; }

  explicit operator bool() const { return data; }
  Elements operator+(int64_t count) const { return {as<char>() + count * element_bytes(), type}; }
  int64_t element_bytes() const { return InfoOf(type).bytes; }
  bool narrow() const { return element_bytes() < 4; }
  template <class T>
  Pointer<T> as() const {
    return static_cast<Pointer<T>>(data);
  }
  Pointer<float> floats() const { return as<float>(); }

  Void* data;
  DataType type = DataType::kFloat32;
};

using Source = Elements<const void>;
using Target = Elements<void>;

}  // namespace cpuopt
