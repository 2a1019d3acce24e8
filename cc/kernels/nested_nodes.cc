#include "cc/kernels/nested_nodes.h"

#include "absl/strings/numbers.h"
#include "cc/kernels/adapters.h"
#include "tensorflow/core/framework/node_def_util.h"
#include "tensorflow/core/framework/op.h"
#include "tensorflow/core/platform/protobuf.h"

namespace cpuopt {

namespace tf = tensorflow;

std::vector<Attributes> NestedNodes(const std::vector<std::string>& texts) {
  auto check = [](const absl::Status& status) {
    Require(status.ok(), "A nested op is not valid: ", status.message());
  };
  std::vector<Attributes> nodes;
  for (const std::string& text : texts) {
    tf::NodeDef node;
    Require(tf::protobuf::TextFormat::ParseFromString(text, &node) && !node.attr().contains("steps"),
            "A nested op must be a NodeDef in text form, and hold no others");
    const tf::OpDef* op;
    check(tf::OpRegistry::Global()->LookUpOpDef(node.op(), &op));
    tf::AddDefaultsToNodeDef(*op, &node);
    for (const auto& count : op->input_arg()) {
      Require(count.number_attr().empty() || !node.attr().contains(count.number_attr()) ||
                  node.attr().at(count.number_attr()).i() <= node.input_size(),
              "A nested op has too few inputs");
    }
    check(tf::ValidateNodeDef(node, *op));
    tf::DataTypeVector types;
    check(tf::InputTypesForNode(node, *op, &types));
    Attributes& attributes = nodes.emplace_back(AttributesOf(node));
    Dims& inputs = attributes["inputs"].ints = Dims(node.input_size());
    for (int i = 0; i < node.input_size(); ++i) {
      Require(absl::SimpleAtoi(node.input(i), &inputs[i]), "The inputs of a nested op must be numbers");
      attributes["input_types"].strings.emplace_back(InfoOf(TypeOf(types[i])).name);
    }
  }
  return nodes;
}

}  // namespace cpuopt
