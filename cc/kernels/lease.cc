#include "cc/kernels/lease.h"

#include <atomic>
#include <mutex>

#include "absl/container/flat_hash_map.h"
#include "cc/kernels/borrowed_memory.h"
#include "tensorflow/core/common_runtime/dma_helper.h"

namespace cpuopt {
namespace {

namespace tf = tensorflow;
using Reference = tf::core::RefCountPtr<tf::TensorBuffer>;

tf::TensorBuffer* BufferOf(const tf::Tensor& tensor) {
  return const_cast<tf::TensorBuffer*>(tf::DMAHelper::buffer(&tensor));
}

Reference NewReference(tf::TensorBuffer* buffer) {
  buffer->Ref();
  return Reference(buffer);
}

// Stands for another buffer, to which it holds one reference however many read through it.
class Lease final : public tf::TensorBuffer {
 public:
  Lease(tf::TensorBuffer* source, bool valid)
      : TensorBuffer(source->data()), source_(NewReference(source)), valid_(valid) {}

  ~Lease() override { Unlist(); }

  // The valid lease on `source`, or else a new one, which is valid if no one but the variable holds that.
  static Reference On(tf::TensorBuffer* source) {
    tf::TensorBuffer* root = source->root_buffer();
    const bool alone = (root == source || root->RefCountIsOne()) && IsOnlyOwnerOfMemory(*root);
    if (Reference current = Find(source)) {
      if (alone && source->RefCount() == 2) return current;
      static_cast<Lease&>(*current).End();
    }
    std::lock_guard lock(Current().mutex);
    auto* lease = new Lease(source, alone && source->RefCountIsOne());
    if (lease->valid_) Current().leases[source] = lease;
    return Reference(lease);
  }

  static void EndOn(tf::TensorBuffer* source) {
    if (const Reference current = Find(source)) static_cast<Lease&>(*current).End();
  }

  void End() {
    if (Unlist()) WeightCache::Forget(this);
  }

  bool valid() const { return valid_; }
  bool orphaned() const { return !valid_ || source_->RefCountIsOne(); }

  size_t size() const override { return source_->size(); }
  TensorBuffer* root_buffer() override { return this; }
  bool OwnsMemory() const override { return false; }  // so that no kernel writes its output here
  void FillAllocationDescription(tf::AllocationDescription* description) const override {
    source_->FillAllocationDescription(description);
  }

 private:
  struct Registry {
    std::mutex mutex;
    absl::flat_hash_map<const tf::TensorBuffer*, Lease*> leases;  // the valid ones, by source
  };
  static Registry& Current() {
    static Registry& registry = *new Registry;
    return registry;
  }

  static Reference Find(tf::TensorBuffer* source) {
    std::lock_guard lock(Current().mutex);
    const auto found = Current().leases.find(source);
    return Reference(found != Current().leases.end() && found->second->TryRef() ? found->second : nullptr);
  }

  // Returns whether it was valid.
  bool Unlist() {
    std::lock_guard lock(Current().mutex);
    return valid_.exchange(false) && Current().leases.erase(source_.get());
  }

  Reference source_;
  std::atomic<bool> valid_;
};

Lease* AsLease(tf::TensorBuffer* root) {
  return typeid(*root) == typeid(Lease) ? static_cast<Lease*>(root) : nullptr;
}

class BufferPin : public Pin {
 public:
  explicit BufferPin(tf::TensorBuffer* root) : root_(NewReference(root)) {}

  bool orphaned() const override {
    const Lease* lease = AsLease(root_.get());
    return lease ? lease->orphaned() : root_->RefCountIsOne();
  }

  static std::unique_ptr<Pin> Of(void* root) {
    return std::make_unique<BufferPin>(static_cast<tf::TensorBuffer*>(root));
  }

 private:
  Reference root_;
};

}  // namespace

tf::Tensor Leased(const tf::Tensor& value) {
  tf::TensorBuffer* buffer = BufferOf(value);
  return buffer ? tf::Tensor(value.dtype(), value.shape(), Lease::On(buffer)) : value;
}

void Revoke(const tf::Tensor& tensor) {
  tf::TensorBuffer* buffer = BufferOf(tensor);
  if (!buffer) return;
  tf::TensorBuffer* root = buffer->root_buffer();
  if (Lease* lease = AsLease(root)) return lease->End();
  Lease::EndOn(buffer);
  if (root != buffer) Lease::EndOn(root);
  WeightCache::Forget(root);
}

std::optional<WeightSource> AsWeightSource(const tf::Tensor& tensor) {
  tf::TensorBuffer* buffer = BufferOf(tensor);
  if (!buffer) return std::nullopt;
  tf::TensorBuffer* root = buffer->root_buffer();
  const Lease* lease = AsLease(root);
  if (lease ? !lease->valid() : !root->OwnsMemory()) return std::nullopt;
  return WeightSource{tensor.data(), buffer->size(), root, BufferPin::Of};
}

}  // namespace cpuopt
