#pragma once

#include <cstdint>

#include "cc/base/data_type.h"
#include "cc/simd/epilogue.h"
#include "cc/simd/upcoming.h"

namespace cpuopt::simd {

// C = epilogue(A B), for any number of rows and one panel of columns. Every operator multiplies with this:
// tables of offsets let it read convolution windows and strided tensors where they lie.
struct Gemm {
  // A[i, (s, k)] is a[a_rows[i] + a_segments[s] + k * a_step], for k below `depth`.
  const float* a;
  const int64_t* a_rows;
  const int64_t* a_segments;
  int64_t segments;
  int64_t depth;
  int64_t a_step;
  // B's rows are `b_step` > 0 apart, and each is readable up to a whole number of vectors.
  const float* b;
  int64_t b_step;
  // C[i, j] is c[c_rows[i] + j].
  float* c;
  const int64_t* c_rows;
  int64_t rows;
  int64_t columns;  // up to WidestPanel()
  bool accumulate;  // onto what C holds, before the epilogue
  Epilogue epilogue;
  const float* next_b;  // to be fetched into the cache meanwhile, or null
  bool streams_a;       // without `next_b`: fetch what follows each tile's rows of A instead
  bool streams_c;       // fetch each tile of C and of the residual ahead of its epilogue
  Upcoming upcoming[2];

  // In int8 alone.
  const float* row_terms;  // two for each row, if they do not follow it in A
  bool only_sums;          // C gets them as int32, with no scale and no epilogue
};

void Multiply(const Gemm& gemm);

int64_t WidestPanel();
// The rows that a panel of `columns` takes at a time.
int64_t TileRows(int64_t columns);

// Copies B[k, j] = from[k * depth_step + j * column_step] to rows `to_step` apart, which are padded with
// zeros to a whole number of vectors. `from` may be bfloat16 if `column_step` is 1.
void PackPanel(Source from, int64_t depth, int64_t depth_step, int64_t columns, int64_t column_step,
               float* to, int64_t to_step);

}  // namespace cpuopt::simd
