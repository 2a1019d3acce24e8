// The one OpKernel behind every op: it finds the plan for its inputs' shapes, allocates the outputs and runs.

#include <iostream>

#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "cc/base/counters.h"
#include "cc/base/lru_cache.h"
#include "cc/base/settings.h"
#include "cc/base/weight_cache.h"
#include "cc/kernels/adapters.h"
#include "cc/kernels/itt_task.h"
#include "cc/operators/autotune.h"
#include "cc/simd/target.h"
#include "tensorflow/core/common_runtime/dma_helper.h"
#include "tensorflow/core/framework/op_kernel.h"
#include "tensorflow/core/platform/denormal.h"
#include "tensorflow/core/platform/threadpool.h"
#include "tensorflow/core/util/work_sharder.h"
#include "xla/tsl/lib/strings/proto_serialization.h"
#include "tsl/profiler/lib/traceme.h"

namespace cpuopt {
namespace {

namespace tf = tensorflow;

class IntraOpPool : public ThreadPool {
 public:
  explicit IntraOpPool(tf::OpKernelContext* context) : pool_(context->device()->tensorflow_cpu_worker_threads()->workers) {}
  int size() const override { return pool_->NumThreads(); }
  const void* identity() const override { return pool_; }
  bool OwnsThisThread() const override { return pool_->CurrentThreadId() >= 0; }
  void Schedule(std::function<void()> work) const override { pool_->Schedule(std::move(work)); }

 private:
  tf::thread::ThreadPool* pool_;
};

class BufferPin : public Pin {
 public:
  explicit BufferPin(tf::TensorBuffer* buffer) : buffer_(buffer) { buffer->Ref(); }
  bool orphaned() const override { return buffer_->RefCountIsOne(); }
  static std::unique_ptr<Pin> Of(void* buffer) { return std::make_unique<BufferPin>(static_cast<tf::TensorBuffer*>(buffer)); }

 private:
  tf::core::RefCountPtr<tf::TensorBuffer> buffer_;
};

class InputWeights : public Weights {
 public:
  InputWeights(tf::OpKernelContext* context, absl::Span<const void* const> inputs, WeightCache& cache)
      : context_(context), inputs_(inputs), cache_(cache) {}

  std::shared_ptr<const Buffer> Cached(std::string_view format, absl::Span<const void* const> data, size_t bytes,
                                       absl::FunctionRef<void(void*)> fill) override {
    absl::InlinedVector<WeightSource, 8> sources;
    for (const void* source : data) {
      const auto input = absl::c_find(inputs_, source);
      if (input == inputs_.end()) return nullptr;
      const tf::Tensor& tensor = context_->input(input - inputs_.begin());
      auto* buffer = const_cast<tf::TensorBuffer*>(tf::DMAHelper::buffer(&tensor));
      // Whoever lent the memory, NumPy for one, may write to it.
      if (!buffer || !buffer->root_buffer()->OwnsMemory()) return nullptr;
      sources.push_back({source, tensor.TotalBytes(), buffer->root_buffer(), BufferPin::Of});
    }
    return cache_.Get(format, sources, bytes, fill);
  }

 private:
  tf::OpKernelContext* context_;
  absl::Span<const void* const> inputs_;
  WeightCache& cache_;
};

LruCache<Plan>& Plans() {
  static auto& plans = *new LruCache<Plan>(GetSettings().cache_bytes / 8, counters.plan_bytes);
  return plans;
}

class Kernel : public tf::OpKernel {
 public:
  explicit Kernel(tf::OpKernelConstruction* context) : OpKernel(context), operator_(OperatorNamed(type_string())) {
    OP_REQUIRES_OK(context, Guarded([&] { Initialize(), attributes_ = AttributesOf(def()); }));
    OP_REQUIRES(context, attributes_.Int("format_version") <= kFormatVersion,
                absl::UnimplementedError(absl::StrCat("This model has tf_cpuopt's format version ", attributes_.Int("format_version"),
                                                      ", and this release reads up to ", kFormatVersion, ". Upgrade tf_cpuopt.")));
    signature_ = type_string();
    for (const auto& [name, value] : std::map(def().attr().begin(), def().attr().end())) {
      if (absl::StartsWith(name, "_")) continue;
      std::string bytes;
      tsl::SerializeToStringDeterministic(value, &bytes);
      absl::StrAppend(&signature_, " ", bytes.size(), ":", bytes);
    }
  }

  void Compute(tf::OpKernelContext* context) override {
    OP_REQUIRES_OK(context, Guarded([&] { Run(context); }));
  }

  // The executor then runs a chain of these on one thread. Each spreads over all the others, and two at
  // once would only compete for them and for the caches.
  bool IsExpensive() override { return false; }

 private:
  void Run(tf::OpKernelContext* context) {
    ++counters.kernel_calls;
    const IntraOpPool pool(context);
    const Threads threads(&pool, std::clamp(tf::GetPerThreadMaxParallelism(), 1, pool.size()));
    // As on the pool's threads, or the bits would depend on which thread took a task.
    const tf::port::ScopedFlushDenormal flush;
    absl::InlinedVector<const void*, 16> inputs;
    for (int i = 0; i < num_inputs(); ++i) inputs.push_back(context->input(i).data());
    const std::shared_ptr<const Plan> plan = FindPlan(context, inputs, threads);
    const tsl::profiler::TraceMe trace([&] { return Describe(context, *plan); });
    const IttTask task([&] { return absl::StrCat(type_string(), " ", FusedSteps(), " ", plan->algorithm); });

    absl::InlinedVector<void*, 4> outputs;
    bool empty = true;
    for (int i = 0; i < num_outputs(); ++i) {
      tf::TensorShape shape;
      OP_REQUIRES_OK(context, tf::TensorShape::BuildTensorShape(plan->outputs[i].shape, &shape));
      if (plan->only_reshapes) {
        tf::Tensor reshaped;
        Require(reshaped.CopyFrom(context->input(0), shape), "Cannot reshape the input");
        return context->set_output(0, reshaped);
      }
      tf::Tensor* output;
      OP_REQUIRES_OK(context, context->forward_input_or_allocate_output(i ? absl::Span<const int>() : plan->reusable_inputs, i, shape, &output));
      outputs.push_back(output->data());
      empty &= shape.num_elements() == 0;
    }
    if (empty) return;
    InputWeights weights(context, inputs, weight_cache_);
    plan->Run({inputs, outputs, threads, weights});
  }

  std::string FusedSteps() const {
    auto steps = [](std::string* text, const Attributes& op) { *text += op.Has("fused_ops") ? absl::StrJoin(op.Strings("fused_ops"), "+") : ""; };
    return absl::StrJoin(attributes_.Has("stages") ? absl::MakeConstSpan(attributes_.Nested("stages")) : absl::MakeConstSpan(&attributes_, 1), " > ", steps);
  }

  std::string Describe(tf::OpKernelContext* context, const Plan& plan) const {
    std::vector<std::string> shapes;
    for (int i = 0; i < num_inputs(); ++i) shapes.push_back("[" + absl::StrJoin(ShapeOf(context, i), "x") + "]");
    return tsl::profiler::TraceMeEncode(type_string(), {{"node", name()},
                                                        {"fusion", FusedSteps()},
                                                        {"algorithm", plan.algorithm},
                                                        {"isa", simd::TargetName()},
                                                        {"inputs", absl::StrJoin(shapes, " ")}});
  }

  Dims ShapeOf(tf::OpKernelContext* context, int index) const {
    const tf::Tensor& input = context->input(index);
    Dims dims;
    if (index != operator_.shape_input) {
      for (int axis = 0; axis < input.dims(); ++axis) dims.push_back(input.dim_size(axis));
      return dims;
    }
    Require(input.dims() == 1 && input.NumElements() <= 5, "Expected the shape of an image, not a tensor of shape ", input.shape().DebugString());
    for (int i = 0; i < input.NumElements(); ++i) {
      dims.push_back(input.dtype() == tf::DT_INT32 ? input.vec<int32_t>()(i) : input.vec<int64_t>()(i));
      Require(dims.back() >= 0, "Dimension ", dims.back(), " must be >= 0");
    }
    return dims;
  }

  std::shared_ptr<const Plan> FindPlan(tf::OpKernelContext* context, absl::Span<const void* const> inputs, const Threads& threads) const {
    thread_local std::string key;
    key = signature_;
    auto append = [](int64_t number) { key.append(reinterpret_cast<const char*>(&number), sizeof number); };
    append(threads.count());
    for (int i = 0; i < num_inputs(); ++i) {
      for (int64_t dim : ShapeOf(context, i)) append(dim);
      append(-1);
    }
    if (auto plan = Plans().Find(key)) return ++counters.plan_hits, plan;

    ++counters.plan_misses;
    Problem problem{attributes_, {}, threads.count()};
    for (int i = 0; i < num_inputs(); ++i) {
      const bool constant = absl::c_linear_search(attributes_.Ints("constant_inputs"), i);
      problem.inputs.push_back({ShapeOf(context, i), TypeOf(input_type(i)), constant});
    }
    const Candidates<Plan> candidates = operator_.plan(problem);
    std::string algorithm = attributes_.String("algorithm");
    if (algorithm.empty() && GetSettings().autotune) algorithm = Fastest(candidates, key, inputs, threads);
    std::shared_ptr<const Plan> plan = Choose(candidates, algorithm);
    Require(int(plan->outputs.size()) == num_outputs(), "The attributes describe ", plan->outputs.size(), " outputs, not ", num_outputs());
    for (int i = 0; i < num_outputs(); ++i) Require(plan->outputs[i].type == TypeOf(output_type(i)), "Output ", i, " has the wrong type");
    if (GetSettings().verbose) {
      std::cerr << absl::StrCat("tf_cpuopt: planned ", name(), " for ", ToString(problem.inputs[0].shape), ": ", plan->algorithm, "\n");
    }
    constexpr int64_t kBytesOfAnyPlan = 4096;
    Plans().Insert(key, plan, kBytesOfAnyPlan + key.size() + plan->table_bytes);
    return plan;
  }

  Attributes attributes_;
  const Operator& operator_;
  std::string signature_;
  WeightCache weight_cache_;
};

[[maybe_unused]] const bool registered = [] {
  for (const Operator& known : kOperators) {
    tf::kernel_factory::OpKernelRegistrar(tf::KernelDefBuilder(known.op).Device(tf::DEVICE_CPU).Build(), known.op,
                                          [](tf::OpKernelConstruction* c) -> tf::OpKernel* { return new Kernel(c); });
  }
  return true;
}();

}  // namespace
}  // namespace cpuopt
