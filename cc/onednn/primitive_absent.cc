// For a build without oneDNN, where each operator runs its next algorithm.

#include "cc/onednn/primitive.h"

namespace cpuopt::onednn {

void CapIsa() {}
std::string Version() { return "none"; }

std::unique_ptr<Primitive> Reorder(const Layout&, const Layout&, int) { return nullptr; }
std::unique_ptr<Primitive> MatMul(const Layout&, const Layout&, const Layout&, int) { return nullptr; }
std::unique_ptr<Primitive> Convolution(const ConvolutionShape&, int) { return nullptr; }

}  // namespace cpuopt::onednn
