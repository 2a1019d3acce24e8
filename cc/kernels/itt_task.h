#pragma once

#include <ittnotify.h>

namespace cpuopt {

// A task in VTune's timeline. With no collector loaded it costs one test, and `name` is not called.
class IttTask {
 public:
  template <class Name>
  explicit IttTask(Name name) {
    static __itt_domain* const domain = __itt_domain_create("tf_cpuopt");
    if (!domain || !domain->flags) return;
    domain_ = domain;
    __itt_task_begin(domain, __itt_null, __itt_null, __itt_string_handle_create(name().c_str()));
  }
  IttTask(const IttTask&) = delete;
  ~IttTask() {
    if (domain_) __itt_task_end(domain_);
  }

 private:
  __itt_domain* domain_ = nullptr;
};

}  // namespace cpuopt
