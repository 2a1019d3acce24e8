#pragma once

#include "cc/operators/contraction.h"
#include "cc/operators/plan.h"

namespace cpuopt {

// Cuts a contraction into tasks for simd::Multiply. Every way of reading B adds in the same order.
class TiledContraction {
 public:
  TiledContraction(const Contraction& contraction, int threads);

  // Whether each element of C is written once only.
  bool writes_once() const { return chunks_.size() == 1; }
  int64_t scratch_bytes() const;
  int64_t table_bytes() const {
    return 2 * sizeof(int64_t) *
           (a_segments_.size() + b_columns_.size() + a_rows_.size() + block_rows_.size() +
            panel_rows_.size());
  }

  struct Arrays {
    const void* a;
    const void* b_input;
    int64_t b_start;
    Target c;
    simd::Epilogue epilogue;
    const float* ranges = nullptr;  // the terms of an A that is in int8 already
  };

  void Run(const Call& call, const Arrays& arrays) const;

  // One call's state, for running the tasks of several contractions in one parallel region.
  class Bound;

 private:
  static constexpr int64_t kTallestBlock = 256;
  enum { kA, kB, kBatchC, kBatchColumn, kRowC = 1 };

  // A stretch of the depth whose panel of B fits the cache: whole segments, or a part of one.
  struct Chunk {
    Range segments, steps;
    int64_t start, length;  // of its rows in a packed panel
    int64_t size() const { return segments.size() * steps.size(); }
  };

  void CutDepth();
  int64_t TallestBlock() const;
  void CutWork(double cycles);
  void LayOutBlocks();
  // Few rows are shared out evenly, and many in whole tiles.
  Range RowsOf(int64_t block) const {
    return Piece(rows_, row_blocks_, block, rows_ < 16 * tile_rows_ ? 1 : tile_rows_);
  }
  // The rows of B that a segment takes before it is recoded.
  int64_t SegmentLength(const Chunk& chunk) const { return RoundUp(chunk.steps.size(), a_word_); }
  int64_t PaddedSize(const Chunk& chunk) const { return chunk.segments.size() * SegmentLength(chunk); }
  int64_t output_size() const { return batch_ * rows_ * columns_; }
  int64_t packed_size() const { return Product({batch_, panels_, panel_length_, width_}); }
  // With few blocks of rows it is cheaper to pack each panel as it is needed.
  bool packs_b_first() const { return row_blocks_ > (shape_.arithmetic ? 1 : 2); }
  // Where several tasks need a block of A, all are packed before any is multiplied.
  bool packs_a_first() const { return block_size_ && panel_groups_ > 1; }
  int64_t packed_blocks() const { return packs_a_first() ? batch_ * row_blocks_ * chunks_.size() : threads_; }

  Contraction shape_;
  int threads_;
  bool a_in_words_;
  int64_t a_word_;  // elements to each step through A
  int64_t batch_, rows_, depth_, columns_;
  int64_t width_, panels_, panel_length_ = 0;
  // The depth is segments of `steps_` evenly spaced elements.
  int64_t steps_, a_step_, b_step_;
  std::vector<int64_t> a_segments_, b_segments_, b_columns_;
  std::vector<int64_t> a_rows_, c_rows_;  // of any block, if the rows are evenly spaced
  std::vector<Chunk> chunks_;
  Chunk longest_{};
  // A transposed or recoded A is packed, one block of rows and one chunk at a time; otherwise the size is
  // zero.
  int64_t block_size_ = 0, block_step_ = 1;
  std::vector<int64_t> block_rows_;
  std::vector<int64_t> panel_rows_;  // of one panel of a block of C, held apart until it is finished
  int64_t spare_size_ = 0;           // of the floats that wait to be recoded
  // A unit is one batch element's block of rows times a group of panels, over one split of the depth.
  int64_t splits_ = 1, row_blocks_, tile_rows_, panel_groups_, tasks_;
  bool b_stays_in_cache_ = false, panels_first_ = false;
  std::string format_;
};

class TiledContraction::Bound {
 public:
  Bound(const TiledContraction& plan, const Call& call, const Arrays& arrays);
  int64_t tasks() const { return plan_.tasks_; }
  void RunTask(int64_t task, int worker) const;
  // After all the tasks.
  void Finish(const Call& call) const;

 private:
  // Some rows of one batch element.
  class Rows;

  void PackAllOfA(const Call& call) const;
  void PackAllOfB(const Call& call, float* packed) const;
  void PackA(const Rows& rows, const Chunk& chunk, float* block, int64_t first_row, int worker) const;
  void PackB(int64_t batch, int64_t panel, const Chunk& chunk, float* to, int worker) const;
  Source StartOfB(int64_t batch, const Chunk& chunk) const;
  simd::Upcoming UnpackedB(int64_t batch, int64_t panel, int64_t chunk) const;
  float* SharedBlock(int64_t batch, int64_t block, int64_t chunk) const;
  void RunUnit(int64_t split, int64_t batch, int64_t block, Range panels, bool cold, int worker) const;

  const TiledContraction& plan_;
  Arrays arrays_;
  bool finishes_narrow_;
  Scratch<float> spare_, panel_, blocks_, partial_sums_, unfinished_;
  Derived packed_;
};

}  // namespace cpuopt
