#include "cc/operators/registry.h"

#include <deque>

#include "absl/algorithm/container.h"
#include "absl/strings/str_split.h"
#include "cc/onednn/primitive.h"
#include "cc/operators/cost.h"
#include "cc/operators/equation.h"
#include "cc/operators/fusion.h"
#include "cc/operators/tiled_contraction.h"

namespace cpuopt {
namespace {

// An einsum as a contraction. The operand that has the output's last label becomes B.
struct Einsum {
  Einsum(const std::string& text, const Problem& problem, int left, int right) {
    const Equation equation(text, problem.inputs[left].shape, problem.inputs[right].shape);
    constexpr auto kOutput = Equation::kOutput;
    const std::string& output = equation.labels(kOutput);
    const bool swapped = !output.empty() && !equation.Has(Equation::kRight, output.back());
    const auto a = swapped ? Equation::kRight : Equation::kLeft,
               b = swapped ? Equation::kLeft : Equation::kRight;
    a_input = swapped ? right : left, b_input = swapped ? left : right;
    contraction.b_constant = problem.inputs[b_input].constant;
    contraction.plain_output = true;
    shape = equation.output_shape();

    while (column_axes < int(output.size()) && !equation.Has(a, output.rbegin()[column_axes])) ++column_axes;
    for (size_t axis = 0; axis < output.size(); ++axis) {
      const char label = output[axis];
      const int64_t in_a = equation.Stride(a, label), in_b = equation.Stride(b, label),
                    in_c = equation.Stride(kOutput, label);
      if (axis + column_axes >= output.size()) {
        contraction.columns.Add(shape[axis], {in_b});
      } else if (in_b == 0) {
        contraction.rows.Add(shape[axis], {in_a, in_c});
      } else {
        contraction.batch.Add(shape[axis], {in_a, in_b, in_c, 0});
      }
    }
    for (char label : equation.labels(a)) {
      if (equation.Has(kOutput, label)) continue;
      contraction.depth.Add(equation.Size(label), {equation.Stride(a, label), equation.Stride(b, label)});
    }
  }

  TiledContraction::Arrays Arrays(const Call& call, const simd::Epilogue& epilogue, Target out) const {
    return {call.inputs[a_input], call.inputs[b_input], 0, out, epilogue};
  }

  std::vector<Contraction> Variants(const Problem& problem) const {
    std::vector<Contraction> variants = contraction.Variants(Precision::Of(problem.attributes));
    for (Contraction& variant : variants)
      variant = variant.Reading(problem.inputs[a_input].type, problem.inputs[b_input].type);
    return variants;
  }

  Dims NarrowInputs(const Contraction& variant) const {
    return {variant.a_type == DataType::kBfloat16 ? a_input : -1,
            variant.b_type == DataType::kBfloat16 ? b_input : -1};
  }

  Contraction contraction;
  int a_input, b_input, column_axes = 0;
  Dims shape;
};

class TiledEinsum : public Core {
 public:
  TiledEinsum(const Einsum& einsum, const Contraction& variant, int threads)
      : einsum_(einsum), tiled_(variant, threads) {
    allows_residual_in_place = tiled_.writes_once(), finishes_narrow = true;
    scratch_bytes = tiled_.scratch_bytes(), table_bytes = tiled_.table_bytes();
  }

  void Run(const Call& call, const simd::Epilogue& epilogue, Target out) const override {
    tiled_.Run(call, einsum_.Arrays(call, epilogue, out));
  }

 private:
  Einsum einsum_;
  TiledContraction tiled_;
};

class OneDnnEinsum : public Core {
 public:
  OneDnnEinsum(const Einsum& einsum, std::unique_ptr<onednn::Primitive> primitive)
      : einsum_(einsum), primitive_(std::move(primitive)) {
    algorithm = primitive_->implementation();
    scratch_bytes = primitive_->scratch_bytes(), table_bytes = onednn::kCodeBytes;
  }

  static std::unique_ptr<Core> Make(const Einsum& einsum, int threads) {
    const Contraction& c = einsum.contraction;
    // An axis of size one gets the stride that a dense array would give it.
    auto layout = [&](int batch_array, const Axes& rows, int rows_array, const Axes& columns,
                      int64_t column_step) {
      const int64_t height = rows.count(), width = columns.count();
      const int64_t row_step = height > 1 ? rows.inner_stride(rows_array) : width * column_step;
      const int64_t batch_step =
          c.batch.rank() ? c.batch.inner_stride(batch_array) : height * row_step + width * column_step;
      return onednn::Layout{{c.batch.count(), height, width}, {batch_step, row_step, column_step}};
    };
    auto primitive = onednn::MatMul(layout(0, c.rows, 0, c.depth, c.depth.inner_stride(0)),
                                    layout(1, c.depth, 1, c.columns, c.columns.inner_stride(0)),
                                    layout(2, c.rows, 1, c.columns, 1), threads);
    return primitive ? std::make_unique<OneDnnEinsum>(einsum, std::move(primitive)) : nullptr;
  }

  void Run(const Call& call, const simd::Epilogue& epilogue, Target target) const override {
    float* out = target.floats();
    primitive_->Run(call.threads, call.In(einsum_.a_input), call.In(einsum_.b_input), out);
    const int64_t columns = einsum_.contraction.columns.count();
    ApplyEpilogue(call.threads, epilogue, out, out, Product(einsum_.shape) / columns, columns);
  }

 private:
  Einsum einsum_;
  std::unique_ptr<onednn::Primitive> primitive_;
};

Candidates<Plan> EinsumCandidates(const std::string& equation, const Problem& problem) {
  const Einsum einsum(equation, problem, 0, 1);
  const Contraction& c = einsum.contraction;
  const int threads = problem.threads;
  Candidates<Core> cores;
  const std::vector<Contraction> variants = einsum.Variants(problem);
  for (const Contraction& variant : variants) {
    cores.push_back({variant.Name("tiles"), variant.Cycles(),
                     [=] { return std::make_unique<TiledEinsum>(einsum, variant, threads); },
                     einsum.NarrowInputs(variant)});
  }
  const bool matrices = std::max({c.batch.rank(), c.rows.rank(), c.depth.rank(), c.columns.rank()}) <= 1;
  if (matrices && !variants[0].arithmetic && Product(einsum.shape) && c.depth.count() &&
      (!c.batch.rank() || c.batch.inner_stride(0))) {
    // It has a kernel for the dot products of rows with one vector, for which tiles use one lane or have to
    // transpose. Otherwise it packs B on every call and leaves the epilogue to a second pass.
    const bool dots =
        c.columns.count() == 1 || (c.rows.count() == 1 && c.depth.inner_stride(1) == 1 && !c.b_constant);
    const double read =
        StreamCycles(double(c.batch.count()) * c.rows.count() * c.depth.count() * c.columns.count());
    const double cycles =
        (dots ? read : 1.1 * onednn::RelativeCycles(simd::FloatLanes()) * c.Cycles()) + 20000;
    cores.push_back({"onednn", cycles, [=] { return OneDnnEinsum::Make(einsum, threads); }});
  }
  return Fuse(cores, Fusion(Fusion::Steps::Of(problem, 2), problem, einsum.shape, einsum.column_axes));
}

// Several einsums of one input, tiled as the one matmul that their weights side by side would make.
class Projections : public Plan {
 public:
  explicit Projections(const Problem& problem) {
    const auto &equations = problem.attributes.Strings("equations"),
               &epilogues = problem.attributes.Strings("epilogues");
    const size_t count = problem.attributes.Int("count");
    Require(equations.size() == count && epilogues.size() == count,
            "Each weight needs an equation and an epilogue");
    int next_arg = 1 + count;
    for (size_t i = 0; i < count; ++i) {
      const Fusion::Steps steps{absl::StrSplit(epilogues[i], ' ', absl::SkipEmpty()), 0, 0, next_arg};
      next_arg += steps.arg_count();
      Require(next_arg <= int(problem.inputs.size()), "The epilogues take more arguments than were given");
      const Einsum einsum(equations[i], problem, 0, 1 + i);
      const std::vector<Contraction> variants = einsum.Variants(problem);
      const Contraction& chosen =
          *absl::c_min_element(variants, [](auto& a, auto& b) { return a.Cycles() < b.Cycles(); });
      algorithm = chosen.arithmetic ? chosen.arithmetic->name : "";
      parts_.push_back(
          {einsum, {chosen, problem.threads}, {steps, problem, einsum.shape, einsum.column_axes}});
      outputs.push_back(parts_.back().fusion.output());
      scratch_bytes += parts_.back().tiled.scratch_bytes();
      keeps_types &= outputs.back().type == problem.output_type &&
                     (problem.inputs[0].type == DataType::kFloat32 ||
                      absl::c_linear_search(einsum.NarrowInputs(chosen), 0));
    }
  }

  bool keeps_types = true;  // of the input and the outputs

  void Run(const Call& call) const override {
    std::deque<Fusion::Bound> fusions;
    std::deque<TiledContraction::Bound> products;
    int64_t tasks = 0;
    for (const Part& part : parts_) {
      const auto& fusion = fusions.emplace_back(part.fusion, call, call.outputs[fusions.size()]);
      tasks +=
          products
              .emplace_back(part.tiled, call, part.einsum.Arrays(call, fusion.epilogue(), fusion.core_out()))
              .tasks();
    }
    call.threads.For(tasks, [&](int64_t task, int worker) {
      auto product = products.begin();
      for (; task >= product->tasks(); ++product) task -= product->tasks();
      product->RunTask(task, worker);
    });
    for (const auto& product : products) product.Finish(call);
    for (const auto& fusion : fusions) fusion.Finish(call);
  }

 private:
  struct Part {
    Einsum einsum;
    TiledContraction tiled;
    Fusion fusion;
  };
  std::vector<Part> parts_;
};

}  // namespace

Candidates<Plan> PlanEinsum(const Problem& problem) {
  return EinsumCandidates(problem.attributes.String("equation"), problem);
}

Candidates<Plan> PlanMatMul(const Problem& problem) {
  const bool transpose_a = problem.attributes.Int("transpose_a"),
             transpose_b = problem.attributes.Int("transpose_b");
  const char* a = transpose_a ? "...km" : "...k";
  return EinsumCandidates(absl::StrCat(a, transpose_b ? ",nk" : ",kn", transpose_a ? "->...mn" : "->...n"),
                          problem);
}

Candidates<Plan> PlanProjections(const Problem& problem) {
  const bool narrow =
      problem.inputs[0].type != DataType::kFloat32 || problem.output_type != DataType::kFloat32;
  if (narrow && Projections(problem).keeps_types)
    return TakingAnyTypes(problem, Only<Projections>("tiles", problem));
  Problem wide{problem.attributes, problem.inputs, problem.threads};
  wide.inputs[0].type = DataType::kFloat32;
  return Only<Projections>("tiles", wide);
}

}  // namespace cpuopt
