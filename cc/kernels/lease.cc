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
  explicit Lease(tf::TensorBuffer* source) : TensorBuffer(source->data()), source_(NewReference(source)) {}

  ~Lease() override { Unlist(); }

  // The current one, which is valid as long as only the variable and the lease hold `source`.
  static Reference On(tf::TensorBuffer* source) {
    tf::TensorBuffer* root = source->root_buffer();
    const bool alone = (root == source || root->RefCountIsOne()) && IsOnlyOwnerOfMemory(*root);
    std::unique_lock lock(Current().mutex);
    Lease*& current = Current().leases[source];
    const bool is_new = !current || !current->TryRef();
    Lease* lease = is_new ? current = new Lease(source) : current;
    const bool valid = alone && source->RefCount() == 2, changes = lease->valid_.exchange(valid) != valid;
    lock.unlock();
    if (changes && !is_new) WeightCache::Forget(lease);
    return Reference(lease);
  }

  // Until `On` finds that no one else holds `source` any more.
  static void SuspendOn(tf::TensorBuffer* source) {
    std::unique_lock lock(Current().mutex);
    const auto found = Current().leases.find(source);
    if (found == Current().leases.end()) return;
    Lease* lease = found->second;
    lease->valid_ = false;
    lock.unlock();
    WeightCache::Forget(lease);
  }

  // For good. Whoever holds the lease then counts as holding its source.
  void End() {
    Unlist();
    WeightCache::Forget(this);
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
    absl::flat_hash_map<const tf::TensorBuffer*, Lease*> leases;  // by source
  };
  static Registry& Current() {
    static Registry& registry = *new Registry;
    return registry;
  }

  void Unlist() {
    std::lock_guard lock(Current().mutex);
    valid_ = false;
    const auto found = Current().leases.find(source_.get());
    if (found != Current().leases.end() && found->second == this) Current().leases.erase(found);
  }

  Reference source_;
  std::atomic<bool> valid_ = false;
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
  Lease::SuspendOn(buffer);
  if (root != buffer) Lease::SuspendOn(root);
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
