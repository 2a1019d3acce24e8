#include "cc/operators/tiled_contraction.h"

#include "cc/operators/cost.h"
#include "cc/operators/fusion.h"
#include "cc/operators/reduce.h"
#include "cc/simd/narrow.h"
#include "cc/simd/sparse.h"

namespace cpuopt {

class TiledContraction::Bound::Rows {
 public:
  Rows(const Bound& bound, int64_t batch, Range rows) : count(rows.size()) {
    const TiledContraction& p = bound.plan_;
    const Axes& axes = p.shape_.rows;
    auto start = [&](int array) { return batch ? p.shape_.batch.Offset(array, batch) : 0; };
    a = Source(bound.arrays_.a, p.a_in_words_ ? DataType::kFloat32 : p.shape_.a_type) + start(kA);
    c_start = start(kBatchC), first_column = start(kBatchColumn);
    if (p.a_rows_.empty()) {
      axes.Offsets(kA, rows, tables_[0]), axes.Offsets(kRowC, rows, tables_[1]);
      a_rows = tables_[0], c_rows = tables_[1];
    } else {
      a = a + rows.begin * axes.inner_stride(kA), c_start += rows.begin * axes.inner_stride(kRowC);
      a_rows = p.a_rows_.data(), c_rows = p.c_rows_.data();
    }
    for (int64_t row = rows.begin, each = p.shape_.rows_per_range; each && row < rows.end;) {
      const float* range = bound.arrays_.ranges + row / each * 2;
      for (const int64_t end = std::min(rows.end, RoundUp(row + 1, each)); row < end; ++row)
        std::copy_n(range, 2, terms_ + 2 * (row - rows.begin));
    }
  }
  Rows(const Rows&) = delete;

  // Points `gemm` at a chunk of these rows of A, where they lie, and returns that pointer with its type.
  Source Locate(const TiledContraction& p, const Chunk& chunk, simd::Gemm& gemm) const {
    const Source start = a + chunk.steps.begin / p.a_word_ * p.a_step_;
    gemm.a = start.floats(), gemm.a_rows = a_rows, gemm.a_step = p.a_step_;
    gemm.a_segments = &p.a_segments_[chunk.segments.begin];
    gemm.segments = chunk.segments.size(), gemm.depth = chunk.steps.size(), gemm.rows = count;
    if (p.a_in_words_) gemm.depth = p.shape_.arithmetic->steps(gemm.depth), gemm.row_terms = terms_;
    return start;
  }

  Source a;
  const int64_t *a_rows, *c_rows;
  int64_t count, c_start, first_column;

 private:
  int64_t tables_[2][kTallestBlock];
  float terms_[2 * kTallestBlock];
};

TiledContraction::Bound::Bound(const TiledContraction& plan, const Call& call, const Arrays& arrays)
    : plan_(plan),
      arrays_(arrays),
      finishes_narrow_(plan.splits_ == 1 && arrays.epilogue.IsNarrow(arrays.c)) {
  if (!plan.tasks_) return;
  spare_ = Scratch<float>(plan.spare_size_, plan.threads_);
  packed_ = Derived(
      call, plan.shape_.b_constant,
      arrays.b_start ? absl::StrCat(plan.format_, arrays.b_start) : plan.format_, {arrays.b_input},
      plan.packed_size(), [&](float* packed) { PackAllOfB(call, packed); },
      plan.packs_b_first() ? Derived::kAlways : Derived::kOnlyIfCached);
  if (!packed_.get()) panel_ = Scratch<float>(plan.longest_.length * plan.width_, plan.threads_);
  blocks_ = Scratch<float>(plan.block_size_, plan.packed_blocks());
  if (plan.packs_a_first()) PackAllOfA(call);
  if (plan.splits_ > 1) partial_sums_ = Scratch<float>(plan.splits_ * plan.output_size());
  if (!finishes_narrow_) return;
  const int64_t panels = plan.writes_once() ? 1 : CeilDiv(plan.panels_, plan.panel_groups_);
  unfinished_ = Scratch<float>(panels * plan.panel_rows_.size() * plan.width_, plan.threads_);
}

void TiledContraction::Bound::PackAllOfB(const Call& call, float* packed) const {
  const TiledContraction& p = plan_;
  const int64_t chunks = p.chunks_.size();
  const double cycles = StreamCycles(2 * p.longest_.size() * p.width_);
  call.threads.ForRanges(p.batch_ * p.panels_ * chunks, cycles, [&](Range range, int worker) {
    for (int64_t index = range.begin; index < range.end; ++index) {
      // Neighbouring panels share their pages and cache lines.
      const int64_t panel = index % p.panels_, batch = index / p.panels_ / chunks;
      const Chunk& chunk = p.chunks_[index / p.panels_ % chunks];
      PackB(batch, panel, chunk,
            packed + ((batch * p.panels_ + panel) * p.panel_length_ + chunk.start) * p.width_, worker);
    }
  });
}

Source TiledContraction::Bound::StartOfB(int64_t batch, const Chunk& chunk) const {
  return Source(arrays_.b_input, plan_.shape_.b_type) + arrays_.b_start +
         (batch ? plan_.shape_.batch.Offset(kB, batch) : 0) + chunk.steps.begin * plan_.b_step_;
}

simd::Upcoming TiledContraction::Bound::UnpackedB(int64_t batch, int64_t panel, int64_t index) const {
  const TiledContraction& p = plan_;
  if (panel >= p.panels_ || index >= int64_t(p.chunks_.size()) || !p.b_columns_.empty()) return {};
  const Chunk& chunk = p.chunks_[index];
  const int64_t first = panel * p.width_, columns = std::min(p.width_, p.columns_ - first);
  const int64_t column_step = p.shape_.columns.inner_stride(0),
                *segments = &p.b_segments_[chunk.segments.begin];
  if (chunk.segments.size() > 1 && segments[1] - segments[0] != chunk.steps.size() * p.b_step_) return {};
  const Source start = StartOfB(batch, chunk) + segments[0] + first * column_step;
  if (column_step == 1) return {start, chunk.size(), p.b_step_, columns};
  return {start, p.b_step_ == 1 ? columns : 0, column_step, chunk.size()};
}

void TiledContraction::Bound::PackB(int64_t batch, int64_t panel, const Chunk& chunk, float* to,
                                    int worker) const {
  const TiledContraction& p = plan_;
  const simd::Arithmetic* arithmetic = p.shape_.arithmetic;
  const int64_t first = panel * p.width_, columns = std::min(p.width_, p.columns_ - first);
  const int64_t steps = chunk.steps.size(), length = p.SegmentLength(chunk),
                column_step = p.shape_.columns.inner_stride(0);
  const Source b = StartOfB(batch, chunk);
  if (arithmetic && chunk.segments.size() == 1 && length == steps && p.b_columns_.empty() &&
      column_step == 1) {
    return arithmetic->recode_columns(b + p.b_segments_[chunk.segments.begin] + first, p.b_step_, steps,
                                      columns, p.shape_.quantization, to, p.width_);
  }
  float* row = arithmetic ? spare_.get(worker) : to;
  for (int64_t segment = chunk.segments.begin; segment < chunk.segments.end;
       ++segment, row += length * p.width_) {
    std::fill(row + steps * p.width_, row + length * p.width_, 0.0f);
    const Source from = b + p.b_segments_[segment];
    if (p.b_columns_.empty()) {
      simd::PackPanel(from + first * column_step, steps, p.b_step_, columns, column_step, row, p.width_);
      continue;
    }
    for (int64_t k = 0; k < steps; ++k) {
      for (int64_t j = 0; j < p.width_; ++j)
        row[k * p.width_ + j] = j < columns ? from.floats()[k * p.b_step_ + p.b_columns_[first + j]] : 0;
    }
  }
  if (arithmetic)
    arithmetic->recode_columns(spare_.get(worker), p.width_, p.PaddedSize(chunk), columns,
                               p.shape_.quantization, to, p.width_);
}

float* TiledContraction::Bound::SharedBlock(int64_t batch, int64_t block, int64_t chunk) const {
  return blocks_.get((batch * plan_.row_blocks_ + block) * plan_.chunks_.size() + chunk);
}

void TiledContraction::Bound::PackAllOfA(const Call& call) const {
  const TiledContraction& p = plan_;
  const int64_t chunks = p.chunks_.size(), blocks = p.packed_blocks();
  const int64_t parts = p.shape_.transposed_a() ? 1 : CeilDiv(4 * p.threads_, blocks);
  call.threads.ForRanges(blocks * parts, StreamCycles(p.block_size_ / parts), [&](Range range, int worker) {
    for (int64_t index = range.begin; index < range.end; ++index) {
      const int64_t chunk = index % chunks, part = index / chunks % parts, outer = index / chunks / parts;
      const int64_t batch = outer / p.row_blocks_, block = outer % p.row_blocks_;
      const Range all = p.RowsOf(block), some = Piece(all.size(), parts, part);
      if (some.size() == 0) continue;
      PackA(Rows(*this, batch, {all.begin + some.begin, all.begin + some.end}), p.chunks_[chunk],
            SharedBlock(batch, block, chunk), some.begin, worker);
    }
  });
}

void TiledContraction::Bound::PackA(const Rows& rows, const Chunk& chunk, float* block, int64_t first_row,
                                    int worker) const {
  const TiledContraction& p = plan_;
  const simd::Arithmetic* arithmetic = p.shape_.arithmetic;
  simd::Gemm g;
  const Source a = rows.Locate(p, chunk, g);
  if (p.block_step_ == 1) {
    const int64_t row_step = p.block_size_ / p.block_rows_.size();
    return arithmetic->recode_rows(a, g, p.shape_.quantization, spare_.get(worker),
                                   block + first_row * row_step, row_step);
  }
  if (arithmetic && g.segments == 1 && p.shape_.rows.rank() == 1) {
    return arithmetic->recode_columns(a + g.a_segments[0], g.a_step, g.depth, g.rows, p.shape_.quantization,
                                      block, p.block_step_);
  }
  float* to = arithmetic ? spare_.get(worker) : block;
  for (int64_t segment = 0; segment < g.segments; ++segment, to += g.depth * p.block_step_) {
    for (int64_t row = 0, end; row < g.rows; row = end) {
      for (end = row + 1; end < g.rows && g.a_rows[end] == g.a_rows[end - 1] + 1;) ++end;
      simd::PackPanel(a + g.a_segments[segment] + g.a_rows[row], g.depth, g.a_step, end - row, 1, to + row,
                      p.block_step_);
    }
  }
  if (arithmetic) {
    arithmetic->recode_columns(spare_.get(worker), p.block_step_, chunk.size(), g.rows, p.shape_.quantization,
                               block, p.block_step_);
  }
}

void TiledContraction::Bound::Finish(const Call& call) const {
  if (plan_.splits_ == 1) return;
  const int64_t size = plan_.output_size();
  ThroughFloats(
      call.threads, arrays_.epilogue, arrays_.c, size, [&](const simd::Epilogue& epilogue, float* sums) {
        ReduceMiddle(call.threads, simd::Reduction::kSum, partial_sums_.get(), 1, plan_.splits_, size, sums);
        ApplyEpilogue(call.threads, epilogue, sums, sums, plan_.batch_ * plan_.rows_, plan_.columns_);
      });
}

void TiledContraction::Bound::RunTask(int64_t task, int worker) const {
  const int64_t blocks = plan_.row_blocks_, groups = plan_.panel_groups_;
  const Range units = Piece(plan_.splits_ * plan_.batch_ * blocks * groups, plan_.tasks_, task);
  for (int64_t unit = units.begin; unit < units.end; ++unit) {
    const int64_t within = unit % (blocks * groups), outer = unit / (blocks * groups);
    const int64_t block = plan_.panels_first_ ? within % blocks : within / groups;
    const int64_t group = plan_.panels_first_ ? within / blocks : within % groups;
    RunUnit(outer / plan_.batch_, outer % plan_.batch_, block, Piece(plan_.panels_, groups, group),
            !plan_.b_stays_in_cache_ || unit == units.begin, worker);
  }
}

void TiledContraction::Bound::RunUnit(int64_t split, int64_t batch, int64_t block, Range panels, bool cold,
                                      int worker) const {
  const TiledContraction& p = plan_;
  const simd::Arithmetic* arithmetic = p.shape_.arithmetic;
  const Rows rows(*this, batch, p.RowsOf(block));
  // One tile reads each element of B once, so a packed copy would only double the traffic.
  const bool unpacked = !arithmetic && p.shape_.b_type == DataType::kFloat32 && rows.count <= p.tile_rows_ &&
                        p.b_segments_.size() == 1 && p.b_step_ > 0 && p.b_columns_.empty() &&
                        p.shape_.columns.inner_stride(0) == 1;
  const Range chunks = Piece(p.chunks_.size(), p.splits_, split);
  const Target c = (p.splits_ > 1 ? partial_sums_.get() + split * p.output_size() : arrays_.c) + rows.c_start;
  const bool dense_c = rows.c_rows[rows.count - 1] - rows.c_rows[0] == (rows.count - 1) * p.columns_;

  simd::Gemm gemm{.c_rows = finishes_narrow_ ? p.panel_rows_.data() : rows.c_rows,
                  .rows = rows.count,
                  .only_sums = c.type == DataType::kInt32};
  const bool skips_zeros = p.shape_.plain_output && p.depth_ >= 64 && !p.shape_.in_int8() &&
                           (p.a_step_ == 1 || p.shape_.transposed_a());
  auto multiply = [&](int64_t panel, int64_t index, int64_t to_next) {
    const Chunk& chunk = p.chunks_[index];
    const int64_t column = panel * p.width_;
    gemm.columns = std::min(p.width_, p.columns_ - column);
    const int64_t held = p.writes_once() ? 0 : (panel - panels.begin) * rows.count * p.width_;
    gemm.c = finishes_narrow_ ? unfinished_.get(worker) + held : c.floats() + column;
    gemm.b_step = p.width_;
    if (packed_.get()) {
      gemm.b = packed_.get() + ((batch * p.panels_ + panel) * p.panel_length_ + chunk.start) * p.width_;
      gemm.next_b = cold && !(p.b_stays_in_cache_ && p.panels_ == 1) ? gemm.b + to_next * p.width_ : nullptr;
    } else if (unpacked && gemm.columns % simd::FloatLanes() == 0) {
      gemm.b = StartOfB(batch, chunk).floats() + column;
      gemm.b_step = p.b_step_;
    } else {
      PackB(batch, panel, chunk, panel_.get(worker), worker);
      gemm.b = panel_.get(worker);
      const bool next_panel = p.block_size_ ? panel + 1 < panels.end : index + 1 == chunks.end;
      gemm.upcoming[0] = next_panel ? UnpackedB(batch, panel + 1, p.block_size_ ? index : chunks.begin)
                                    : UnpackedB(batch, p.block_size_ ? panels.begin : panel, index + 1);
    }
    gemm.accumulate = index > chunks.begin;
    gemm.streams_a = panel == panels.begin && p.a_step_ == 1 && (!p.block_size_ || p.packs_a_first());
    gemm.streams_c = !finishes_narrow_ && (index + 1 == chunks.end || p.block_size_) && chunk.size() >= 48;
    const bool last = p.splits_ == 1 && index + 1 == chunks.end;
    const simd::Epilogue epilogue =
        last ? arrays_.epilogue.At(rows.c_start + column, rows.first_column + column) : simd::Epilogue();
    gemm.epilogue = finishes_narrow_ ? epilogue.Head() : epilogue;
    if (finishes_narrow_ && last && dense_c && packed_.get()) {
      auto panel_of = [&](Source data) {
        return simd::Upcoming(data + rows.c_rows[0], data ? rows.count : 0, p.columns_, gemm.columns);
      };
      gemm.upcoming[0] = panel_of(epilogue.residual);
      gemm.upcoming[1] =
          epilogue.residual.data == (c + column).data ? simd::Upcoming() : panel_of(c + column);
    }
    auto* kernel = arithmetic ? arithmetic->multiply : simd::Multiply;
    skips_zeros ? simd::MultiplySkippingZeros(gemm, kernel, arithmetic) : kernel(gemm);
    if (finishes_narrow_ && last)
      simd::FinishNarrow(epilogue, gemm.c, gemm.c_rows, c + column, rows.c_rows, rows.count, gemm.columns);
  };

  // Shallow products write faster than the hardware fetches.
  const bool fetches_c = !finishes_narrow_ && dense_c && p.depth_ < 48 &&
                         (p.shape_.cold_c || p.output_size() > L2CacheBytes()) && panels.size() == p.panels_;
  const simd::Upcoming next_c(c + rows.c_rows[0] + rows.count * p.columns_, fetches_c, 0,
                              rows.count * p.columns_);
  for (int64_t panel = panels.begin; panel < panels.end && !p.block_size_; ++panel) {
    gemm.upcoming[1] = next_c.Part(p.panels_, panel);
    for (int64_t index = chunks.begin; index < chunks.end; ++index) {
      rows.Locate(p, p.chunks_[index], gemm);
      multiply(panel, index, p.chunks_[index].length);
    }
  }
  for (int64_t index = chunks.begin; index < chunks.end && p.block_size_; ++index) {
    const Chunk& chunk = p.chunks_[index];
    gemm.a = p.packs_a_first() ? SharedBlock(batch, block, index) : blocks_.get(worker);
    if (!p.packs_a_first()) PackA(rows, chunk, blocks_.get(worker), 0, worker);
    gemm.a_rows = gemm.a_segments = p.block_rows_.data(), gemm.a_step = p.block_step_, gemm.segments = 1;
    gemm.depth = arithmetic ? arithmetic->steps(chunk.size()) : chunk.size();
    simd::Upcoming next_a;
    if (index + 1 < chunks.end && p.block_step_ > 1 && p.packs_a_first()) {
      next_a = {SharedBlock(batch, block, index + 1), 1, 0, p.block_size_};
    } else if (index + 1 < chunks.end && p.block_step_ > 1 && p.a_segments_.size() == 1 &&
               !p.a_rows_.empty()) {
      const Range steps = p.chunks_[index + 1].steps;
      next_a = {rows.a + steps.begin * p.a_step_, steps.size(), p.a_step_, rows.count};
    }
    for (int64_t panel = panels.begin; panel < panels.end; ++panel) {
      gemm.upcoming[1] = next_a.Part(panels.size(), panel - panels.begin);
      const bool wraps = panel + 1 == panels.end && index + 1 < chunks.end;
      multiply(panel, index, wraps ? chunk.length - (panels.size() - 1) * p.panel_length_ : p.panel_length_);
    }
  }
}

void TiledContraction::Run(const Call& call, const Arrays& arrays) const {
  const Bound bound(*this, call, arrays);
  call.threads.For(tasks_, [&](int64_t task, int worker) { bound.RunTask(task, worker); });
  bound.Finish(call);
}

}  // namespace cpuopt
