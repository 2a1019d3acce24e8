#include "cc/kernels/itt_task.h"

#include <ittnotify.h>

namespace cpuopt {
namespace {

__itt_domain* Domain() {
  static __itt_domain* const domain = __itt_domain_create("tf_cpuopt");
  return domain;
}

}  // namespace

bool IttTask::Collecting() { return Domain() && Domain()->flags; }

void IttTask::Begin(const std::string& name) {
  __itt_task_begin(Domain(), __itt_null, __itt_null, __itt_string_handle_create(name.c_str()));
}

void IttTask::End() { __itt_task_end(Domain()); }

}  // namespace cpuopt
