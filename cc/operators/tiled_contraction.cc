// How the work is cut. bound_contraction.cc does it.

#include "cc/operators/tiled_contraction.h"

#include "cc/operators/cost.h"

namespace cpuopt {

TiledContraction::TiledContraction(const Contraction& contraction, int threads)
    : shape_(contraction),
      threads_(threads),
      a_in_words_(shape_.a_in_words()),
      a_word_(a_in_words_ ? shape_.arithmetic->elements : 1),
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
  shape_.batch.DivideStrides(kA, a_word_), shape_.rows.DivideStrides(kA, a_word_);
  CutDepth();
  CutWork(contraction.Cycles());
  LayOutBlocks();
  format_ = shape_.Name(absl::StrCat("panels ", width_));
  // Each chunk is recoded by itself.
  if (shape_.arithmetic)
    absl::StrAppend(&format_, ToString({SegmentLength(longest_), int64_t(chunks_.size())}));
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
  const bool one_to_a_word = shape_.rows_per_range && std::exchange(a_step_, 1) != 1;
  steps_ = one_to_a_word ? 1 : depth_ ? segments.PopInner() : 0;
  a_segments_ = segments.AllOffsets(kA), b_segments_ = segments.AllOffsets(kB);

  // This chunk of the panel and the next, which is being fetched, take half the cache.
  const simd::Arithmetic* arithmetic = shape_.arithmetic;
  int64_t most = std::max<int64_t>(128, L2CacheBytes() / 4 / (simd::WidestPanel() * sizeof(float)));
  if (arithmetic) most *= arithmetic->elements;
  for (int64_t& offset : a_segments_) offset /= a_word_;
  if (shape_.transposed_a()) most = std::min<int64_t>(most, 256);
  if (shape_.in_int8()) most = std::max<int64_t>(depth_, 1);
  const int64_t count = segments.count(), cuts = std::max<int64_t>(1, CeilDiv(steps_, most));
  const int64_t groups = CeilDiv(count, std::max<int64_t>(1, most / std::max<int64_t>(steps_, 1)));
  for (int64_t group = 0; group < groups; ++group) {
    for (int64_t cut = 0; cut < cuts; ++cut) {
      Chunk chunk{Piece(count, groups, group), Piece(steps_, cuts, cut, a_word_), panel_length_};
      panel_length_ += chunk.length = arithmetic ? arithmetic->length(PaddedSize(chunk)) : chunk.size();
      chunks_.push_back(chunk);
    }
  }
  longest_ = chunks_[0];
}

// Short blocks write C in the order of memory. Tall ones spread the cost of fetching or packing B.
int64_t TiledContraction::TallestBlock() const {
  const bool packs_per_block = !shape_.b_constant && rows_ <= kTallestBlock;
  if (shape_.transposed_a()) return kTallestBlock;
  if (b_stays_in_cache_ && !packs_per_block) return depth_ * columns_ <= 4096 ? 144 : 48;
  if (!shape_.arithmetic) return kTallestBlock;
  return std::clamp<int64_t>(L2CacheBytes() * 5 / 9 / (longest_.length * sizeof(float)), 24, kTallestBlock);
}

void TiledContraction::CutWork(double cycles) {
  tile_rows_ = simd::TileRows(std::min(width_, columns_));
  b_stays_in_cache_ = panel_length_ * panels_ * width_ * int64_t{sizeof(float)} <= L2CacheBytes() * 2 / 5;
  const int64_t tiles = CeilDiv(rows_, tile_rows_), wanted = TaskCount(cycles, threads_);
  row_blocks_ = rows_ <= TallestBlock() ? 1 : CeilDiv(tiles, TallestBlock() / tile_rows_);
  panels_first_ = !b_stays_in_cache_ && columns_ > rows_;
  if (shape_.plain_output && depth_ > 4 * std::max(rows_, columns_)) {
    // Few outputs of long sums: threads share the depth, so that each reads its own part of A and B.
    splits_ = std::min<int64_t>(chunks_.size(),
                                CeilDiv(std::min<int64_t>(wanted, 4 * threads_), batch_ * row_blocks_));
    if (threads_ == 1 || shape_.b_constant || splits_ < threads_) splits_ = 1;
  }
  if (splits_ > 1) {
    panel_groups_ = 1, tasks_ = splits_ * batch_ * row_blocks_;
    return;
  }
  if (shape_.transposed_a() && !panels_first_ && wanted > 1)
    row_blocks_ = std::max(row_blocks_, std::min<int64_t>(rows_ / 96, CeilDiv(4 * threads_, batch_)));
  if (!panels_first_ && batch_ == 1 && wanted > 1)
    row_blocks_ = std::min(tiles, RoundUp(row_blocks_, std::min<int64_t>(wanted, threads_)));
  panel_groups_ = std::min(panels_, CeilDiv(wanted, batch_ * row_blocks_));
  // A block that one task packs for itself is still in its cache.
  const bool packs_a = (shape_.arithmetic && !a_in_words_) || shape_.transposed_a();
  if (packs_a && !panels_first_ &&
      batch_ * row_blocks_ >= (b_stays_in_cache_ || shape_.transposed_a() ? 1 : 4) * threads_)
    panel_groups_ = 1;
  auto units = [&] { return batch_ * row_blocks_ * panel_groups_; };
  auto uneven = [&] { return RoundUp(units(), threads_) * 16 > units() * 17; };
  while (units() < wanted && uneven() && row_blocks_ < tiles) ++row_blocks_;
  tasks_ = std::min(units(), wanted);
  if (units() < 2 * tasks_ && wanted > 1) tasks_ = units();
}

void TiledContraction::LayOutBlocks() {
  const int64_t tallest = RowsOf(0).size(), lanes = simd::FloatLanes();
  panel_rows_ = Multiples(tallest, width_);
  if (shape_.rows.rank() <= 1) {
    a_rows_ = Multiples(tallest, shape_.rows.inner_stride(kA));
    c_rows_ = Multiples(tallest, shape_.rows.inner_stride(kRowC));
  }
  if (shape_.transposed_a()) {
    block_step_ = RoundUp(tallest, lanes) + lanes, block_size_ = longest_.length * block_step_;
    block_rows_ = Multiples(tallest, 1);
  } else if (shape_.arithmetic && !a_in_words_) {
    // An odd number of vectors keeps a tile's rows out of each other's cache sets.
    const int64_t row_step = (Vectors(longest_.length) | 1) * lanes;
    block_size_ = tallest * row_step;
    block_rows_ = Multiples(tallest, row_step);
  }
  if (shape_.arithmetic) spare_size_ = (PaddedSize(longest_) + 1) * std::max(width_, block_step_);
}

int64_t TiledContraction::scratch_bytes() const {
  if (!tasks_) return 0;
  const int64_t for_b = shape_.b_constant ? 0
                        : packs_b_first() ? packed_size()
                                          : longest_.length * width_ * threads_;
  return sizeof(float) * (for_b + block_size_ * packed_blocks() + spare_size_ * threads_ +
                          (splits_ > 1 ? splits_ * output_size() : 0));
}

}  // namespace cpuopt
