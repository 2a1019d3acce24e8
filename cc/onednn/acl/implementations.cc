// The kernels that oneDNN may choose from. Its own lists would have every one of its files compiled.

#include "cpu/aarch64/acl_indirect_gemm_convolution.hpp"
#include "cpu/aarch64/jit_uni_reorder.hpp"
#include "cpu/aarch64/matmul/acl_matmul.hpp"
#include "cpu/cpu_engine.hpp"
#include "cpu/reorder/simple_reorder.hpp"

namespace dnnl::impl::cpu {
namespace {

template <template <class> class Kind, class... Kernels>
const impl_list_item_t* List() {
  static const impl_list_item_t list[] = {impl_list_item_t(Kind<typename Kernels::pd_t>())..., nullptr};
  return list;
}

template <class... Kernels>
constexpr auto kPrimitives = List<impl_list_item_t::type_deduction_helper_t, Kernels...>;

}  // namespace

#define CPUOPT_LIST(kind, ...) \
  const impl_list_item_t* get_##kind##_impl_list(const kind##_desc_t*) { return kPrimitives<__VA_ARGS__>(); }

CPUOPT_LIST(convolution, aarch64::acl_indirect_gemm_convolution_fwd_t)
CPUOPT_LIST(matmul, aarch64::matmul::acl_matmul_t)

const impl_list_item_t* cpu_engine_impl_list_t::get_reorder_implementation_list(const memory_desc_t*,
                                                                                const memory_desc_t*) {
  using Reference = simple_reorder_t<data_type::f32, format_tag::any, data_type::f32, format_tag::any,
                                     fmt_order::any, spec::reference>;
  return List<impl_list_item_t::reorder_type_deduction_helper_t, aarch64::jit_blk_reorder_t,
              aarch64::jit_uni_reorder_t, Reference>();
}

const impl_list_item_t* cpu_engine_impl_list_t::get_concat_implementation_list() { return kPrimitives<>(); }
const impl_list_item_t* cpu_engine_impl_list_t::get_sum_implementation_list() { return kPrimitives<>(); }
CPUOPT_LIST(batch_normalization)
CPUOPT_LIST(binary)
CPUOPT_LIST(deconvolution)
CPUOPT_LIST(eltwise)
CPUOPT_LIST(group_normalization)
CPUOPT_LIST(inner_product)
CPUOPT_LIST(layer_normalization)
CPUOPT_LIST(lrn)
CPUOPT_LIST(pooling)
CPUOPT_LIST(prelu)
CPUOPT_LIST(reduction)
CPUOPT_LIST(resampling)
CPUOPT_LIST(rnn)
CPUOPT_LIST(shuffle)
CPUOPT_LIST(softmax)

// third_party/onednn/source.patch declines post-ops.
status_t aarch64::acl_post_ops_t::execute(const exec_ctx_t&, void*, void*) const { return status::success; }

}  // namespace dnnl::impl::cpu
