#include "cc/onednn/primitive.h"

#include <mutex>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "cc/base/memory.h"
#include "cc/base/settings.h"
#include "oneapi/dnnl/dnnl.hpp"
#include "oneapi/dnnl/dnnl_threadpool.hpp"

namespace cpuopt::onednn {
namespace {

using Desc = dnnl::memory::desc;
constexpr auto kFloat = dnnl::memory::data_type::f32;

const dnnl::engine& Engine() {
  static const auto& engine = *new dnnl::engine(dnnl::engine::kind::cpu, 0);
  return engine;
}

dnnl::memory::dims Vector(DimSpan dims) { return {dims.begin(), dims.end()}; }
Desc Describe(const Layout& layout) { return Desc(Vector(layout.shape), kFloat, Vector(layout.strides)); }

class PoolAdapter : public dnnl::threadpool_interop::threadpool_iface {
 public:
  explicit PoolAdapter(const Threads& threads) : threads_(threads) {}
  int get_num_threads() const override { return threads_.count(); }
  bool get_in_parallel() const override { return in_task_; }
  uint64_t get_flags() const override { return 0; }
  void wait() {}  // overrides nothing in oneDNN 3.7
  void parallel_for(int tasks, const std::function<void(int, int)>& body) override {
    threads_.For(tasks, [&](int64_t task, int) {
      const bool outer = std::exchange(in_task_, true);
      body(task, tasks);
      in_task_ = outer;
    });
  }

 private:
  const Threads& threads_;
  static inline thread_local bool in_task_ = false;
};

// oneDNN plans for the thread count set on this thread, and shares its own scratchpad between calls.
dnnl::primitive_attr PlanFor(int threads) {
  dnnl_threadpool_interop_set_max_concurrency(threads);
  dnnl::primitive_attr attributes;
  attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
  return attributes;
}

class Compiled : public Primitive {
 public:
  Compiled(const dnnl::primitive_desc_base& plan, std::unique_ptr<Compiled> packer)
      : plan_(plan), primitive_(plan.get()), packer_(std::move(packer)) {}

  static std::unique_ptr<Compiled> Reorder(const Desc& from, const Desc& to, int threads) {
    return std::make_unique<Compiled>(
        dnnl::reorder::primitive_desc(Engine(), from, Engine(), to, PlanFor(threads)), nullptr);
  }

  std::string implementation() const override { return plan_.impl_info_str(); }
  int64_t scratch_bytes() const override { return scratch_.get_size(); }
  int64_t packed_bytes() const override { return packer_ ? weights_.get_size() : 0; }
  std::string packed_format() const override {
    std::string format;
    for (Desc desc : {packer_->in_, weights_}) {
      for (uint8_t byte : desc.get_blob()) format += byte;
    }
    return format;
  }

  void Pack(const Threads& threads, const float* weights, float* packed) const override {
    packer_->Run(threads, weights, nullptr, packed);
  }

  void Run(const Threads& threads, const float* in, const float* weights, float* out) const override {
    auto memory = [](const Desc& desc, const void* data) {
      return dnnl::memory(desc, Engine(), const_cast<void*>(data));
    };
    const Loan scratch(scratch_bytes());
    std::unordered_map<int, dnnl::memory> arguments = {{DNNL_ARG_SRC, memory(in_, in)},
                                                       {DNNL_ARG_DST, memory(out_, out)}};
    if (weights) arguments[DNNL_ARG_WEIGHTS] = memory(weights_, weights);
    if (scratch.data()) arguments[DNNL_ARG_SCRATCHPAD] = memory(scratch_, scratch.data());
    PoolAdapter pool(threads);
    dnnl_threadpool_interop_set_max_concurrency(threads.count());
    dnnl::stream stream = dnnl::threadpool_interop::make_stream(Engine(), &pool);
#ifdef __aarch64__
    const std::lock_guard lock(running_);
#endif
    primitive_.execute(stream, arguments);
    stream.wait();
  }

 private:
  dnnl::primitive_desc_base plan_;
  dnnl::primitive primitive_;
  std::unique_ptr<Compiled> packer_;
  Desc in_ = plan_.src_desc(0), weights_ = plan_.weights_desc(0), out_ = plan_.dst_desc(0);
  Desc scratch_ = plan_.scratchpad_desc();
  mutable std::mutex running_;  // the Arm Compute Library keeps a call's addresses in the primitive
};

template <class Make>
std::unique_ptr<Primitive> UnlessReference(Make make) {
  try {
    std::unique_ptr<Primitive> primitive = make();
    const std::string name = primitive->implementation();
    if (!absl::StrContains(name, "ref") && !absl::StartsWith(name, "simple")) return primitive;
  } catch (const dnnl::error& error) {
    if (error.status == dnnl_out_of_memory) throw std::bad_alloc();
  }
  return nullptr;
}

}  // namespace

void CapIsa() {
  using dnnl::cpu_isa;
#ifdef __aarch64__
  constexpr cpu_isa kNeon{1};  // oneDNN's public header names no Arm level
  if (GetSettings().max_isa == Isa::kNeon) dnnl::set_max_cpu_isa(kNeon);
#else
  // In the order of Isa.
  constexpr cpu_isa kCaps[] = {cpu_isa::avx,
                               cpu_isa::avx2,
                               cpu_isa::avx2_vnni,
                               cpu_isa::avx512_core,
                               cpu_isa::avx512_core_vnni,
                               cpu_isa::avx512_core_bf16,
                               cpu_isa::avx512_core_amx};
  const size_t cap = static_cast<size_t>(GetSettings().max_isa);
  if (cap < std::size(kCaps)) dnnl::set_max_cpu_isa(kCaps[cap]);
#endif
}

std::string Version() {
  const dnnl::version_t& version = *dnnl::version();
  return absl::StrCat(version.major, ".", version.minor, ".", version.patch);
}

std::unique_ptr<Primitive> Reorder(const Layout& from, const Layout& to, int threads) {
  return UnlessReference([&] { return Compiled::Reorder(Describe(from), Describe(to), threads); });
}

std::unique_ptr<Primitive> MatMul(const Layout& a, const Layout& b, const Layout& c, int threads) {
  return UnlessReference([&] {
    const dnnl::matmul::primitive_desc plan(Engine(), Describe(a), Describe(b), Describe(c),
                                            PlanFor(threads));
    return std::make_unique<Compiled>(plan, nullptr);
  });
}

std::unique_ptr<Primitive> Convolution(const ConvolutionShape& shape, int threads) {
  return UnlessReference([&] {
    dnnl::memory::dims gaps = Vector(shape.dilations);
    for (auto& gap : gaps) --gap;
    // The Arm Compute Library declines a filter with an axis of groups, even of one.
    Desc filter = Describe(shape.filter);
    if (shape.filter.shape[0] == 1) {
      filter = Desc(Vector(DimSpan(shape.filter.shape).subspan(1)), kFloat,
                    Vector(DimSpan(shape.filter.strides).subspan(1)));
    }
    const dnnl::convolution_forward::primitive_desc plan(
        Engine(), dnnl::prop_kind::forward_inference, dnnl::algorithm::convolution_direct, Describe(shape.in),
        Desc(filter.get_dims(), kFloat, dnnl::memory::format_tag::any), Describe(shape.out),
        Vector(shape.strides), gaps, Vector(shape.before), Vector(shape.after), PlanFor(threads));
    return std::make_unique<Compiled>(plan, Compiled::Reorder(filter, plan.weights_desc(), threads));
  });
}

}  // namespace cpuopt::onednn
