// For the CPUs that VTune does not profile.

#include "cc/kernels/itt_task.h"

namespace cpuopt {

bool IttTask::Collecting() { return false; }
void IttTask::Begin(const std::string&) {}
void IttTask::End() {}

}  // namespace cpuopt
