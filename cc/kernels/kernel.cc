#include "cc/kernels/kernel.h"

#include <iostream>

#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "cc/base/counters.h"
#include "cc/base/lru_cache.h"
#include "cc/base/settings.h"
#include "cc/kernels/adapters.h"
#include "cc/kernels/itt_task.h"
#include "cc/kernels/lease.h"
#include "cc/operators/autotune.h"
#include "cc/simd/target.h"
#include "tensorflow/core/platform/denormal.h"
#include "tensorflow/core/platform/threadpool.h"
#include "tensorflow/core/util/work_sharder.h"
#include "tsl/profiler/lib/traceme.h"
#include "xla/tsl/lib/strings/proto_serialization.h"

namespace cpuopt {

namespace tf = tensorflow;

namespace {

// The device's own. One that a run handler lends ends with the request, which a helper may outlive.
class IntraOpPool : public ThreadPool {
 public:
  explicit IntraOpPool(tf::OpKernelContext* context)
      : pool_(context->device()->UnderlyingDevice()->tensorflow_cpu_worker_threads()->workers) {}
  int size() const override { return pool_->NumThreads(); }
  const void* identity() const override { return pool_; }
  bool OwnsThisThread() const override { return pool_->CurrentThreadId() >= 0; }
  void Schedule(std::function<void()> work) const override { pool_->Schedule(std::move(work)); }

 private:
  tf::thread::ThreadPool* pool_;
};

class InputWeights : public Weights {
 public:
  InputWeights(absl::Span<const tf::Tensor* const> inputs, absl::Span<const void* const> data,
               WeightCache& cache)
      : inputs_(inputs), data_(data), cache_(cache) {}

  std::shared_ptr<const Buffer> Cached(std::string_view format, absl::Span<const void* const> data,
                                       size_t bytes, absl::FunctionRef<void(void*)> fill) override {
    absl::InlinedVector<WeightSource, 8> sources;
    for (const void* source : data) {
      const auto input = absl::c_find(data_, source);
      if (input == data_.end()) return nullptr;
      const std::optional<WeightSource> fixed = AsWeightSource(*inputs_[input - data_.begin()]);
      if (!fixed) return nullptr;
      sources.push_back(*fixed);
    }
    return cache_.Get(format, sources, bytes, fill);
  }

 private:
  absl::Span<const tf::Tensor* const> inputs_;
  absl::Span<const void* const> data_;
  WeightCache& cache_;
};

// Beside a zero any size is possible, and planners add and multiply sizes unchecked.
void RequireAddressable(DimSpan shape) {
  double elements = 1;
  for (int64_t size : shape) elements *= std::max<int64_t>(size, 1);
  Require(elements <= 0x1p48, "Shape ", ToString(shape), " has too many elements");
}

LruCache<Plan>& Plans() {
  static auto& plans = *new LruCache<Plan>(GetSettings().cache_bytes / 8, counters.plan_bytes);
  return plans;
}

[[maybe_unused]] const bool registered = [] {
  for (const Operator& known : kOperators) {
    if (known.traits & Operator::kOwnKernel) continue;
    tf::kernel_factory::OpKernelRegistrar(
        tf::KernelDefBuilder(known.op).Device(tf::DEVICE_CPU).Build(), known.op,
        [](tf::OpKernelConstruction* c) -> tf::OpKernel* { return new Kernel(c); });
  }
  return true;
}();

}  // namespace

Kernel::Kernel(tf::OpKernelConstruction* context)
    : OpKernel(context), operator_(OperatorNamed(type_string())) {
  OP_REQUIRES_OK(context, Guarded([&] { Initialize(), attributes_ = AttributesOf(def()); }));
  shape_inputs_ =
      attributes_.Has("shape_inputs") ? attributes_.Ints("shape_inputs") : Dims{operator_.shape_input};
  const int64_t version = attributes_.Int("format_version");
  OP_REQUIRES(context, version <= kFormatVersion,
              absl::UnimplementedError(absl::StrCat("This model has tf_cpuopt's format version ", version,
                                                    ", and this release reads up to ", kFormatVersion,
                                                    ". Upgrade tf_cpuopt.")));
  signature_ = type_string();
  for (const auto& [name, value] : std::map(def().attr().begin(), def().attr().end())) {
    if (absl::StartsWith(name, "_")) continue;
    std::string bytes;
    tsl::SerializeToStringDeterministic(value, &bytes);
    absl::StrAppend(&signature_, " ", bytes.size(), ":", bytes);
  }
}

void Kernel::Compute(tf::OpKernelContext* context) {
  OP_REQUIRES_OK(context, Guarded([&] { Run(context); }));
}

Kernel::Tensors Kernel::InputsOf(tf::OpKernelContext* context) {
  Tensors inputs;
  for (int i = 0; i < context->num_inputs(); ++i) inputs.push_back(&context->input(i));
  return inputs;
}

void Kernel::Run(tf::OpKernelContext* context) { Produce(context, InputsOf(context)); }

void Kernel::Produce(tf::OpKernelContext* context, const Tensors& inputs) {
  Execute(context, inputs, [&](const Plan& plan, Outputs& outputs) {
    Require(int(plan.outputs.size()) == num_outputs(), "The attributes describe ", plan.outputs.size(),
            " outputs, not ", num_outputs());
    for (int i = 0; i < num_outputs(); ++i) {
      Require(plan.outputs[i].type == TypeOf(output_type(i)), "Output ", i, " has the wrong type");
      tf::TensorShape shape;
      OP_REQUIRES_OK(context, tf::TensorShape::BuildTensorShape(plan.outputs[i].shape, &shape));
      if (plan.only_reshapes) {
        tf::Tensor reshaped;
        Require(reshaped.CopyFrom(context->input(0), shape), "Cannot reshape the input");
        return context->set_output(0, reshaped);
      }
      const auto reusable = i ? absl::Span<const int>() : plan.reusable_inputs;
      tf::Tensor* output;
      OP_REQUIRES_OK(context, Allocating([&] {
                       return context->forward_input_or_allocate_output(reusable, i, shape, &output);
                     }));
      AdviseHugePages(output->data(), output->TotalBytes());
      outputs.push_back(output->data());
    }
  });
}

void Kernel::Execute(tf::OpKernelContext* context, const Tensors& inputs,
                     absl::FunctionRef<void(const Plan&, Outputs&)> provide) {
  ++counters.kernel_calls;
  const IntraOpPool pool(context);
  const Threads threads(&pool, std::clamp(tf::GetPerThreadMaxParallelism(), 1, pool.size()));
  // As on the pool's threads, or the bits would depend on which thread took a task.
  const tf::port::ScopedFlushDenormal flush;
  absl::InlinedVector<const void*, 32> data;
  for (const tf::Tensor* input : inputs) data.push_back(input->data());
  const std::shared_ptr<const Plan> plan = FindPlan(inputs, data, threads);
  const tsl::profiler::TraceMe trace([&] { return Describe(inputs, *plan); });
  const IttTask task([&] { return absl::StrCat(type_string(), " ", FusedSteps(), " ", plan->algorithm); });

  Outputs outputs;
  provide(*plan, outputs);
  if (plan->empty() || outputs.size() < plan->outputs.size()) return;
  InputWeights weights(inputs, data, weight_cache_);
  absl::InlinedVector<bool, 32> disposable;
  for (size_t i = 0; plan->overwrites_inputs && i < inputs.size(); ++i) {
    disposable.push_back(nullptr != context->forward_input(i, tf::OpKernelContext::Params::kNoReservation,
                                                           inputs[i]->dtype(), inputs[i]->shape(),
                                                           tf::DEVICE_MEMORY, {}));
  }
  plan->Run({data, outputs, threads, weights, nullptr, disposable});
}

Dims Kernel::ShapeOf(const Tensors& inputs, int index) const {
  const tf::Tensor& input = *inputs[index];
  Dims dims;
  if (!absl::c_linear_search(shape_inputs_, index)) {
    for (int axis = 0; axis < input.dims(); ++axis) dims.push_back(input.dim_size(axis));
    return dims;
  }
  if (input.dims() != 1 || input.NumElements() > tf::TensorShape::MaxDimensions() ||
      (input.dtype() != tf::DT_INT32 && input.dtype() != tf::DT_INT64)) {
    throw InvalidArgument("Expected a shape, which is a vector of integers, not a tensor of shape ",
                          input.shape().DebugString());
  }
  for (int i = 0; i < input.NumElements(); ++i) {
    dims.push_back(input.dtype() == tf::DT_INT32 ? input.vec<int32_t>()(i) : input.vec<int64_t>()(i));
    Require(dims.back() >= 0, "Dimension ", dims.back(), " must be >= 0");
  }
  return dims;
}

std::shared_ptr<const Plan> Kernel::FindPlan(const Tensors& inputs, absl::Span<const void* const> data,
                                             const Threads& threads) const {
  thread_local std::string key;
  key = signature_;
  auto append = [](int64_t number) { key.append(reinterpret_cast<const char*>(&number), sizeof number); };
  append(threads.count());
  for (size_t i = 0; i < inputs.size(); ++i) {
    for (int64_t dim : ShapeOf(inputs, i)) append(dim);
    append(-1);
  }
  if (auto plan = Plans().Find(key)) return ++counters.plan_hits, plan;

  ++counters.plan_misses;
  Problem problem{attributes_, {}, threads.count()};
  for (size_t i = 0; i < inputs.size(); ++i) {
    const bool constant = absl::c_linear_search(attributes_.Ints("constant_inputs"), i);
    problem.inputs.push_back({ShapeOf(inputs, i), TypeOf(inputs[i]->dtype()), constant, /*cold=*/false,
                              absl::c_linear_search(shape_inputs_, i)});
    RequireAddressable(problem.inputs.back().shape);
  }
  const Candidates<Plan> candidates = CandidatesFor(problem);
  std::string algorithm = attributes_.String("algorithm");
  if (algorithm.empty() && GetSettings().autotune) algorithm = Fastest(candidates, key, data, threads);
  const std::shared_ptr<const Plan> plan = Choose(candidates, algorithm);
  if (GetSettings().verbose) {
    std::cerr << absl::StrCat("tf_cpuopt: planned ", name(), " for ", ToString(problem.inputs.at(0).shape),
                              ": ", plan->algorithm, "\n");
  }
  constexpr int64_t kBytesOfAnyPlan = 4096;
  Plans().Insert(key, plan, kBytesOfAnyPlan + key.size() + plan->table_bytes);
  return plan;
}

std::string Kernel::FusedSteps() const {
  auto steps = [](std::string* text, const Attributes& op) {
    if (op.Has("fused_ops")) *text += absl::StrJoin(op.Strings("fused_ops"), "+");
    auto operation = [](std::string* to, const std::string& line) {
      *to += line.substr(0, line.find_first_of(" :"));
    };
    if (op.Has("program")) *text += absl::StrJoin(op.Strings("program"), "+", operation);
  };
  return absl::StrJoin(attributes_.Has("steps") ? absl::MakeConstSpan(attributes_.Nested("steps"))
                                                : absl::MakeConstSpan(&attributes_, 1),
                       " > ", steps);
}

std::string Kernel::Describe(const Tensors& inputs, const Plan& plan) const {
  std::vector<std::string> shapes;
  for (size_t i = 0; i < inputs.size(); ++i)
    shapes.push_back(absl::StrCat(inputs[i]->dtype() == tf::DT_BFLOAT16 ? "bf16[" : "[",
                                  absl::StrJoin(ShapeOf(inputs, i), "x"), "]"));
  return tsl::profiler::TraceMeEncode(type_string(), {{"node", name()},
                                                      {"fusion", FusedSteps()},
                                                      {"algorithm", plan.algorithm},
                                                      {"isa", simd::TargetName()},
                                                      {"inputs", absl::StrJoin(shapes, " ")}});
}

}  // namespace cpuopt
