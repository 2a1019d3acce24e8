#pragma once

#include <array>
#include <cstddef>
#include <string_view>

namespace cpuopt {

enum class DataType { kFloat32, kFloat64, kInt32, kInt64, kBool, kInt8, kUint8 };

struct DataTypeInfo {
  std::string_view name;
  size_t bytes;
};

// In the order of the enumeration.
inline constexpr std::array<DataTypeInfo, 7> kDataTypes = {
    {{"float32", 4}, {"float64", 8}, {"int32", 4}, {"int64", 8}, {"bool", 1}, {"int8", 1}, {"uint8", 1}}};

constexpr const DataTypeInfo& InfoOf(DataType type) { return kDataTypes[static_cast<size_t>(type)]; }

}  // namespace cpuopt
