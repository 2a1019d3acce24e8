#pragma once

#include "cc/operators/axes.h"
#include "cc/operators/plan.h"
#include "cc/simd/epilogue.h"

namespace cpuopt {

// C[batch, row, column] = the sum over depth of A[batch, row, depth] * B[batch, depth, column], where each
// of the four indices is a nest of strided loops. Matmuls, einsums and convolutions all take this form.
struct Contraction {
  Axes batch{4};    // over A, B, C and the epilogue's columns
  Axes rows{2};     // over A and C
  Axes depth{2};    // over A and B
  Axes columns{1};  // over B; C's are consecutive
  bool b_constant = false;
  // Whether C is dense and the epilogue the same for the whole batch, so that the depth may be split.
  bool plain_output = false;

  double Cycles() const;
};

// Cuts a contraction into tasks for simd::Multiply. Every way of reading B adds in the same order.
class TiledContraction {
 public:
  TiledContraction(const Contraction& contraction, int threads);

  // Whether each element of C is written once only.
  bool writes_once() const { return chunks_.size() == 1; }
  int64_t scratch_bytes() const;
  int64_t table_bytes() const {
    return 2 * sizeof(int64_t) * (a_segments_.size() + b_columns_.size() + a_rows_.size());
  }

  struct Arrays {
    const float* a;
    const void* b_input;  // the input that `b` points into
    const float* b;
    float* c;
    simd::Epilogue epilogue;
  };

  void Run(const Call& call, const Arrays& arrays) const;

  // One call's state, for running the tasks of several contractions in one parallel region.
  class Bound {
   public:
    Bound(const TiledContraction& plan, const Call& call, const Arrays& arrays);
    int64_t tasks() const { return plan_.tasks_; }
    void RunTask(int64_t task, int worker) const;
    // After all the tasks.
    void Finish(const Call& call) const;

   private:
    void RunUnit(int64_t split, int64_t batch, Range rows, Range panels, bool cold, int worker) const;

    const TiledContraction& plan_;
    Arrays arrays_;
    Derived packed_;
    Scratch<float> panel_, block_, partial_sums_;
  };

 private:
  // A stretch of the depth whose panel of B fits the cache: whole segments, or a part of one.
  struct Chunk {
    Range segments, steps;
    int64_t start;  // within the depth
    int64_t size() const { return segments.size() * steps.size(); }
  };

  void CutDepth();
  void CutWork(int threads);
  void Pack(const float* b, int64_t panel, const Chunk& chunk, float* to) const;
  void PackRows(const float* a, const int64_t* a_rows, int64_t rows, const Chunk& chunk, float* to) const;
  // Few rows are shared out evenly, and many in whole tiles.
  Range RowsOf(int64_t block) const {
    return Piece(rows_, row_blocks_, block, rows_ < 16 * tile_rows_ ? 1 : tile_rows_);
  }
  int64_t output_size() const { return batch_ * rows_ * columns_; }
  int64_t packed_size() const { return Product({batch_, panels_, depth_, width_}); }

  Contraction shape_;
  int threads_;
  int64_t batch_, rows_, depth_, columns_;
  int64_t width_, panels_;
  // The depth is segments of `steps_` evenly spaced elements.
  int64_t steps_, a_step_, b_step_;
  std::vector<int64_t> a_segments_, b_segments_, b_columns_;
  std::vector<int64_t> a_rows_, c_rows_;  // of any block, if the rows are evenly spaced
  std::vector<Chunk> chunks_;
  int64_t longest_chunk_ = 0;
  // A transposed A is read a chunk at a time into rows of this many floats; otherwise this is zero.
  int64_t block_step_ = 0;
  // A unit is one batch element's block of rows times a group of panels, over one split of the depth.
  int64_t splits_ = 1, row_blocks_, tile_rows_, panel_groups_, tasks_;
  bool b_stays_in_cache_, panels_first_;
  std::string format_;
};

// The widest equal panels, in whole vectors, that cover `columns`.
int64_t PanelWidth(int64_t columns);

}  // namespace cpuopt
