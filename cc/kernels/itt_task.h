#pragma once

#include <string>

namespace cpuopt {

// A task in VTune's timeline. With no collector loaded it costs one test, and `name` is not called.
class IttTask {
 public:
  template <class Name>
  explicit IttTask(Name name) {
    if (begun_) Begin(name());
  }
  IttTask(const IttTask&) = delete;
  ~IttTask() {
    if (begun_) End();
  }

 private:
  static bool Collecting();
  static void Begin(const std::string& name);
  static void End();

  const bool begun_ = Collecting();
};

}  // namespace cpuopt
