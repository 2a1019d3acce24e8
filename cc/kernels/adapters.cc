#include "cc/kernels/adapters.h"

#include "absl/strings/match.h"
#include "cc/base/settings.h"
#include "cc/kernels/nested_nodes.h"
#include "cc/onednn/primitive.h"
#include "cc/simd/target.h"
#include "tensorflow/core/framework/types.h"
#include "tensorflow/core/util/util.h"

namespace cpuopt {

void Initialize() { [[maybe_unused]] static const bool done = (simd::CapTargets(), onednn::CapIsa(), true); }

absl::Status Guarded(absl::FunctionRef<void()> body) {
  try {
    body();
    return absl::OkStatus();
  } catch (const InvalidArgument& error) {
    return absl::InvalidArgumentError(error.what());
  } catch (const std::bad_alloc&) {
    return absl::ResourceExhaustedError("OOM when allocating scratch memory or packed weights");
  } catch (const std::length_error&) {
    return absl::ResourceExhaustedError("OOM when planning for these shapes");
  } catch (const std::exception& error) {
    return absl::InternalError(error.what());
  }
}

Attributes AttributesOf(const tensorflow::NodeDef& node) {
  Attributes attributes;
  attributes["op"].strings = {node.op()};
  attributes[kStockUsesOneDnn].ints = {tensorflow::IsMKLEnabled()};
  for (const auto& [name, attr] : node.attr()) {
    if (absl::StartsWith(name, "_")) continue;
    const auto& list = attr.list();
    Attributes::Value& value = attributes[name];
    value = {{list.i().begin(), list.i().end()},
             {list.f().begin(), list.f().end()},
             {list.s().begin(), list.s().end()}};
    if (attr.has_i()) value.ints = {attr.i()};
    if (attr.has_b()) value.ints = {attr.b()};
    if (attr.has_f()) value.floats = {attr.f()};
    if (attr.has_s()) value.strings = {attr.s()};
    if (attr.has_type()) value.strings = {tensorflow::DataTypeString(attr.type())};
    for (int type : list.type())
      value.strings.push_back(tensorflow::DataTypeString(tensorflow::DataType(type)));
    if (name == "steps") value.nested = NestedNodes(value.strings);
  }
  return attributes;
}

DataType TypeOf(tensorflow::DataType type) {
  switch (type) {
    case tensorflow::DT_FLOAT:
      return DataType::kFloat32;
    case tensorflow::DT_BFLOAT16:
      return DataType::kBfloat16;
    case tensorflow::DT_DOUBLE:
      return DataType::kFloat64;
    case tensorflow::DT_INT32:
      return DataType::kInt32;
    case tensorflow::DT_INT64:
      return DataType::kInt64;
    case tensorflow::DT_BOOL:
      return DataType::kBool;
    case tensorflow::DT_INT8:
      return DataType::kInt8;
    case tensorflow::DT_UINT8:
      return DataType::kUint8;
    default:
      throw InvalidArgument("Unsupported type ", tensorflow::DataType_Name(type));
  }
}

}  // namespace cpuopt
