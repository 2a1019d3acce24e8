#pragma once

#include <stdexcept>

#include "absl/strings/str_cat.h"

namespace cpuopt {

// Bad shapes, attributes or settings. The kernel turns it into an InvalidArgument status.
class InvalidArgument : public std::runtime_error {
 public:
  template <class... Parts>
  explicit InvalidArgument(const Parts&... parts) : std::runtime_error(absl::StrCat(parts...)) {}
};

template <class... Parts>
void Require(bool condition, const Parts&... message) {
  if (!condition) throw InvalidArgument(message...);
}

}  // namespace cpuopt
