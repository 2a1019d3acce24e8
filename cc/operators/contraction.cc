#include "cc/operators/contraction.h"

#include "cc/operators/cost.h"
#include "cc/operators/fusion.h"
#include "cc/operators/reduce.h"
#include "cc/simd/gemm.h"

namespace cpuopt {
namespace {

enum { kA, kB, kBatchC, kBatchColumn, kRowC = 1 };
constexpr int64_t kTallestBlock = 256;

}  // namespace

int64_t PanelWidth(int64_t columns) {
  const int64_t vectors = std::max<int64_t>(Vectors(columns), 1), most = Vectors(simd::WidestPanel());
  // A short last panel unbalances the threads when there are few.
  for (int64_t width = most; width >= 2 && vectors <= 3 * most; --width) {
    if (vectors % width == 0) return width * simd::FloatLanes();
  }
  return CeilDiv(vectors, CeilDiv(vectors, most)) * simd::FloatLanes();
}

double Contraction::Cycles() const {
  const double weights = double(depth.count()) * columns.count();
  const double each =
      Overlapped(MultiplyCycles(rows.count(), depth.count(), columns.count()), WeightCycles(weights));
  return batch.count() * (each + 200);
}

TiledContraction::TiledContraction(const Contraction& contraction, int threads)
    : shape_(contraction),
      threads_(threads),
      batch_(shape_.batch.count()),
      rows_(shape_.rows.count()),
      depth_(shape_.depth.count()),
      columns_(shape_.columns.count()),
      width_(PanelWidth(columns_)),
      panels_(CeilDiv(columns_, width_)) {
  if (Product({batch_, rows_, columns_}) == 0) {
    tasks_ = batch_ = row_blocks_ = 0;
    return;
  }
  if (shape_.columns.rank() > 1) b_columns_ = shape_.columns.AllOffsets(0);
  CutDepth();
  CutWork(threads);
  if (shape_.rows.rank() <= 1) {
    const int64_t tallest = RowsOf(0).size();
    a_rows_ = Multiples(tallest, shape_.rows.inner_stride(kA)),
    c_rows_ = Multiples(tallest, shape_.rows.inner_stride(kRowC));
  }
  format_ = absl::StrCat("panels ", width_);
  for (const auto& [axes, array] : {std::pair(&shape_.batch, 1), {&shape_.depth, 1}, {&shape_.columns, 0}}) {
    // Merged by B's strides alone, so that inputs of every size share one packed copy.
    Axes of_b(1);
    for (int axis = 0; axis < axes->rank(); ++axis)
      of_b.Add(axes->sizes()[axis], {axes->strides(array)[axis]});
    absl::StrAppend(&format_, ToString(of_b.sizes()), ToString(of_b.strides(0)));
  }
}

void TiledContraction::CutDepth() {
  Axes segments = depth_ ? shape_.depth : Axes(2);
  a_step_ = segments.inner_stride(kA), b_step_ = segments.inner_stride(kB);
  steps_ = depth_ ? segments.PopInner() : 0;
  a_segments_ = segments.AllOffsets(kA), b_segments_ = segments.AllOffsets(kB);

  // This chunk of the panel and the next, which is being fetched, take half the cache.
  int64_t most = std::max<int64_t>(128, L2CacheBytes() / 4 / (simd::WidestPanel() * sizeof(float)));
  if (a_step_ > 1 && shape_.rows.inner_stride(kA) == 1 && rows_ > 1) {
    block_step_ = RoundUp(std::min(rows_, kTallestBlock), simd::FloatLanes()) + simd::FloatLanes();
    most = std::min<int64_t>(most, 256);
  }
  const int64_t count = segments.count(), cuts = std::max<int64_t>(1, CeilDiv(steps_, most));
  const int64_t groups = CeilDiv(count, std::max<int64_t>(1, most / std::max<int64_t>(steps_, 1)));
  for (int64_t group = 0; group < groups; ++group) {
    for (int64_t cut = 0; cut < cuts; ++cut) {
      const Range some = Piece(count, groups, group), steps = Piece(steps_, cuts, cut);
      chunks_.push_back({some, steps, some.begin * steps_ + steps.begin});
      longest_chunk_ = std::max(longest_chunk_, chunks_.back().size());
    }
  }
}

void TiledContraction::CutWork(int threads) {
  tile_rows_ = simd::TileRows(std::min(width_, columns_));
  b_stays_in_cache_ = depth_ * panels_ * width_ * int64_t{sizeof(float)} <= L2CacheBytes() * 2 / 5;
  // Short blocks write C in the order of memory. Tall ones spread the cost of fetching or packing B.
  const bool packs_per_block = !shape_.b_constant && rows_ <= kTallestBlock;
  const int64_t tallest = b_stays_in_cache_ && !packs_per_block && !block_step_
                              ? (depth_ * columns_ <= 4096 ? 144 : 48)
                              : kTallestBlock;
  const int64_t tiles = CeilDiv(rows_, tile_rows_);
  int64_t wanted = TaskCount(shape_.Cycles(), threads);
  row_blocks_ = CeilDiv(tiles, tallest / tile_rows_);
  panels_first_ = !b_stays_in_cache_ && columns_ > rows_;
  if (shape_.plain_output && depth_ > 4 * std::max(rows_, columns_)) {
    // Few outputs of long sums: threads share the depth, so that each reads its own part of A and B.
    splits_ = std::min<int64_t>(chunks_.size(),
                                CeilDiv(std::min<int64_t>(wanted, 4 * threads), batch_ * row_blocks_));
    if (threads == 1 || shape_.b_constant || splits_ < threads) splits_ = 1;
  }
  if (splits_ > 1) {
    panel_groups_ = 1, tasks_ = splits_ * batch_ * row_blocks_;
    return;
  }
  if (block_step_) wanted = std::min<int64_t>(wanted, 2 * threads);  // each task packs its own rows
  if (!panels_first_ && batch_ == 1 && wanted > 1)
    row_blocks_ = std::min(tiles, RoundUp(row_blocks_, std::min<int64_t>(wanted, threads)));
  panel_groups_ = std::min(panels_, CeilDiv(wanted, batch_ * row_blocks_));
  auto units = [&] { return batch_ * row_blocks_ * panel_groups_; };
  auto uneven = [&] { return RoundUp(units(), threads) * 16 > units() * 17; };
  while (units() < wanted && uneven() && row_blocks_ < tiles) ++row_blocks_;
  tasks_ = std::min(units(), wanted);
  if (units() < 2 * tasks_ && wanted > 1) tasks_ = units();
}

int64_t TiledContraction::scratch_bytes() const {
  if (!tasks_) return 0;
  const int64_t for_b = shape_.b_constant ? 0
                        : row_blocks_ > 2 ? packed_size()
                                          : longest_chunk_ * width_ * threads_;
  return sizeof(float) *
         (for_b + longest_chunk_ * block_step_ * threads_ + (splits_ > 1 ? splits_ * output_size() : 0));
}

void TiledContraction::Pack(const float* b, int64_t panel, const Chunk& chunk, float* to) const {
  const int64_t first = panel * width_, columns = std::min(width_, columns_ - first),
                steps = chunk.steps.size();
  for (int64_t segment = chunk.segments.begin; segment < chunk.segments.end;
       ++segment, to += steps * width_) {
    const float* from = b + b_segments_[segment] + chunk.steps.begin * b_step_;
    if (b_columns_.empty()) {
      const int64_t column_step = shape_.columns.inner_stride(0);
      simd::PackPanel(from + first * column_step, steps, b_step_, columns, column_step, to, width_);
      continue;
    }
    for (int64_t k = 0; k < steps; ++k) {
      for (int64_t j = 0; j < width_; ++j)
        to[k * width_ + j] = j < columns ? from[k * b_step_ + b_columns_[first + j]] : 0;
    }
  }
}

void TiledContraction::PackRows(const float* a, const int64_t* a_rows, int64_t rows, const Chunk& chunk,
                                float* to) const {
  const int64_t steps = chunk.steps.size();
  for (int64_t segment = chunk.segments.begin; segment < chunk.segments.end;
       ++segment, to += steps * block_step_) {
    for (int64_t row = 0, end; row < rows; row = end) {
      for (end = row + 1; end < rows && a_rows[end] == a_rows[end - 1] + 1;) ++end;
      simd::PackPanel(a + a_segments_[segment] + chunk.steps.begin * a_step_ + a_rows[row], steps, a_step_,
                      end - row, 1, to + row, block_step_);
    }
  }
}

TiledContraction::Bound::Bound(const TiledContraction& plan, const Call& call, const Arrays& arrays)
    : plan_(plan), arrays_(arrays) {
  if (!plan.tasks_) return;
  auto pack_all = [&](float* packed) {
    const int64_t chunks = plan.chunks_.size();
    const double cycles = StreamCycles(2 * plan.longest_chunk_ * plan.width_);
    call.threads.ForRanges(plan.batch_ * plan.panels_ * chunks, cycles, [&](Range range, int) {
      for (int64_t index = range.begin; index < range.end; ++index) {
        const int64_t panel = index / chunks;
        const Chunk& chunk = plan.chunks_[index % chunks];
        plan.Pack(arrays.b + plan.shape_.batch.Offset(kB, panel / plan.panels_), panel % plan.panels_, chunk,
                  packed + (panel * plan.depth_ + chunk.start) * plan.width_);
      }
    });
  };
  // With few blocks of rows it is cheaper to pack each panel as it is needed.
  const Derived::Use use = plan.row_blocks_ > 2 ? Derived::kAlways : Derived::kOnlyIfCached;
  const int64_t skipped = arrays.b - static_cast<const float*>(arrays.b_input);
  packed_ =
      Derived(call, plan.shape_.b_constant, skipped ? absl::StrCat(plan.format_, skipped) : plan.format_,
              {arrays.b_input}, plan.packed_size(), pack_all, use);
  if (!packed_.get()) panel_ = Scratch<float>(plan.longest_chunk_ * plan.width_, call.threads.count());
  block_ = Scratch<float>(plan.longest_chunk_ * plan.block_step_, call.threads.count());
  if (plan.splits_ > 1) partial_sums_ = Scratch<float>(plan.splits_ * plan.output_size());
}

void TiledContraction::Bound::Finish(const Call& call) const {
  if (plan_.splits_ == 1) return;
  ReduceMiddle(call.threads, simd::Reduction::kSum, partial_sums_.get(), 1, plan_.splits_,
               plan_.output_size(), arrays_.c);
  ApplyEpilogue(call.threads, arrays_.epilogue, arrays_.c, arrays_.c, plan_.batch_ * plan_.rows_,
                plan_.columns_);
}

void TiledContraction::Bound::RunTask(int64_t task, int worker) const {
  const int64_t blocks = plan_.row_blocks_, groups = plan_.panel_groups_;
  const Range units = Piece(plan_.splits_ * plan_.batch_ * blocks * groups, plan_.tasks_, task);
  for (int64_t unit = units.begin; unit < units.end; ++unit) {
    const int64_t within = unit % (blocks * groups), outer = unit / (blocks * groups);
    const int64_t block = plan_.panels_first_ ? within % blocks : within / groups;
    const int64_t group = plan_.panels_first_ ? within / blocks : within % groups;
    RunUnit(outer / plan_.batch_, outer % plan_.batch_, plan_.RowsOf(block),
            Piece(plan_.panels_, groups, group), !plan_.b_stays_in_cache_ || unit == units.begin, worker);
  }
}

void TiledContraction::Bound::RunUnit(int64_t split, int64_t batch, Range rows, Range panels, bool cold,
                                      int worker) const {
  const TiledContraction& p = plan_;
  const Contraction& shape = p.shape_;
  auto start = [&](int array) { return batch ? shape.batch.Offset(array, batch) : 0; };
  const float *a = arrays_.a + start(kA), *b = arrays_.b + start(kB);
  int64_t c_start = start(kBatchC), tables[2][kTallestBlock];
  const int64_t first_column = start(kBatchColumn), *a_rows = tables[0], *c_rows = tables[1];
  if (p.a_rows_.empty()) {
    shape.rows.Offsets(kA, rows, tables[0]);
    shape.rows.Offsets(kRowC, rows, tables[1]);
  } else {
    a_rows = p.a_rows_.data(), c_rows = p.c_rows_.data();
    a += rows.begin * shape.rows.inner_stride(kA), c_start += rows.begin * shape.rows.inner_stride(kRowC);
  }
  // One tile reads each element of B once, so a packed copy would only double the traffic.
  const bool unpacked = rows.size() <= p.tile_rows_ && p.b_segments_.size() == 1 && p.b_step_ > 0 &&
                        p.b_columns_.empty() && shape.columns.inner_stride(0) == 1;

  const Range chunks = Piece(p.chunks_.size(), p.splits_, split);
  float* c = (p.splits_ > 1 ? partial_sums_.get() + split * p.output_size() : arrays_.c) + c_start;

  simd::Gemm gemm{.a_rows = a_rows, .a_step = p.a_step_, .c_rows = c_rows, .rows = rows.size()};
  auto multiply = [&](int64_t panel, int64_t index, int64_t to_next) {
    const Chunk& chunk = p.chunks_[index];
    const int64_t column = panel * p.width_;
    gemm.columns = std::min(p.width_, p.columns_ - column);
    gemm.c = c + column;
    gemm.b_step = p.width_;
    if (packed_.get()) {
      gemm.b = packed_.get() + ((batch * p.panels_ + panel) * p.depth_ + chunk.start) * p.width_;
      gemm.next_b = cold && !(p.b_stays_in_cache_ && p.panels_ == 1) ? gemm.b + to_next * p.width_ : nullptr;
    } else if (unpacked && gemm.columns % simd::FloatLanes() == 0) {
      gemm.b = b + chunk.steps.begin * p.b_step_ + column, gemm.b_step = p.b_step_;
    } else {
      p.Pack(b, panel, chunk, panel_.get(worker));
      gemm.b = panel_.get(worker);
    }
    gemm.accumulate = index > chunks.begin;
    gemm.streams_a = panel == panels.begin && p.a_step_ == 1;
    gemm.streams_c = index + 1 == chunks.end && gemm.depth * gemm.segments >= 48;
    const bool last = p.splits_ == 1 && index + 1 == chunks.end;
    gemm.epilogue = last ? arrays_.epilogue.At(c_start + column, first_column + column) : simd::Epilogue();
    simd::Multiply(gemm);
  };

  if (p.block_step_) {
    static const std::vector<int64_t>& consecutive = *new auto(Multiples(kTallestBlock, 1));
    gemm.a = block_.get(worker), gemm.a_rows = gemm.a_segments = consecutive.data(),
    gemm.a_step = p.block_step_, gemm.segments = 1;
    for (int64_t index = chunks.begin; index < chunks.end; ++index) {
      p.PackRows(a, a_rows, rows.size(), p.chunks_[index], block_.get(worker));
      gemm.depth = p.chunks_[index].size();
      for (int64_t panel = panels.begin; panel < panels.end; ++panel) multiply(panel, index, p.depth_);
    }
    return;
  }
  for (int64_t panel = panels.begin; panel < panels.end; ++panel) {
    for (int64_t index = chunks.begin; index < chunks.end; ++index) {
      const Chunk& chunk = p.chunks_[index];
      gemm.a = a + chunk.steps.begin * p.a_step_;
      gemm.a_segments = &p.a_segments_[chunk.segments.begin];
      gemm.segments = chunk.segments.size(), gemm.depth = chunk.steps.size();
      multiply(panel, index, chunk.size());
    }
  }
}

void TiledContraction::Run(const Call& call, const Arrays& arrays) const {
  const Bound bound(*this, call, arrays);
  call.threads.For(tasks_, [&](int64_t task, int worker) { bound.RunTask(task, worker); });
  bound.Finish(call);
}

}  // namespace cpuopt
