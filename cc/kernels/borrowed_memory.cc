// A variable that was set from NumPy often borrows the memory of a private copy of the array. Its buffer
// looks just like one that borrows the user's own array, or memory from DLPack, so this looks at the lender.

#include "cc/kernels/borrowed_memory.h"

#include <dlfcn.h>

#include <atomic>
#include <string_view>

#include "tensorflow/c/tf_tensor_internal.h"

namespace cpuopt {
namespace {

using Deallocator = void (*)(void* data, size_t bytes, void* lender);

struct Loan {
  Deallocator deallocator;
  const void* lender;
};

// The fields are private, but an explicit instantiation may name them.
Loan LoanOf(const TF_ManagedBuffer& buffer);
template <auto kDeallocator, auto kLender>
struct Fields {
  friend Loan LoanOf(const TF_ManagedBuffer& buffer) { return {buffer.*kDeallocator, buffer.*kLender}; }
};
template struct Fields<&TF_ManagedBuffer::deallocator_, &TF_ManagedBuffer::deallocator_arg_>;

// The start of PyArrayObject, which is part of NumPy's stable ABI.
struct NumpyArray {
  uint32_t references, more_of_python_header;
  const void *type, *data;
  int rank;
  const void *shape, *strides, *base, *dtype;
  int flags;
};
constexpr int kOwnsData = 4;

bool ReleasesAnArray(Deallocator deallocator) {
  static std::atomic<Deallocator> known = nullptr;
  if (!known) {
    Dl_info symbol;
    if (dladdr(reinterpret_cast<void*>(deallocator), &symbol) && symbol.dli_sname &&
        std::string_view(symbol.dli_sname) == "_ZN10tensorflow18DelayedNumpyDecrefEPvmS0_")
      known = deallocator;
  }
  return deallocator == known;
}

}  // namespace

bool IsOnlyOwnerOfMemory(const tensorflow::TensorBuffer& root) {
  if (root.OwnsMemory()) return true;
  if (typeid(root) != typeid(TF_ManagedBuffer)) return false;
  const Loan loan = LoanOf(static_cast<const TF_ManagedBuffer&>(root));
  if (!ReleasesAnArray(loan.deallocator)) return false;
  const auto& array = *static_cast<const NumpyArray*>(loan.lender);
  return array.data == root.data() && array.references == 1 && !array.base && array.flags & kOwnsData;
}

}  // namespace cpuopt
