// Runs the AMX kernel on a model of the instructions, written from their descriptions in Intel's manual.

#include <immintrin.h>

#include <cmath>
#include <cstring>
#include <random>
#include <vector>

#include "cc/base/expect_test.h"

namespace {

struct Machine {
  bool configured = false;
  int rows[8], row_bytes[8];
  uint8_t tiles[8][16][64];

  void Configure(const void* memory) {
    const auto* bytes = static_cast<const uint8_t*>(memory);
    EXPECT(bytes[0] == 1);
    for (int i = 1; i < 64; ++i) EXPECT(bytes[i] == 0 || (i >= 16 && i < 32) || (i >= 48 && i < 56));
    for (int tile = 0; tile < 8; ++tile)
      rows[tile] = bytes[48 + tile], row_bytes[tile] = bytes[16 + 2 * tile] | bytes[17 + 2 * tile] << 8;
    configured = true;
  }

  template <class Body>
  void ForRows(int tile, Body body) {
    EXPECT(configured && rows[tile] <= 16 && row_bytes[tile] <= 64);
    for (int row = 0; row < rows[tile]; ++row) body(tiles[tile][row], row, row_bytes[tile]);
  }
  void Load(int tile, const void* from, int64_t step) {
    ForRows(tile, [=](uint8_t* to, int row, int bytes) {
      std::memcpy(to, static_cast<const char*>(from) + row * step, bytes);
    });
  }
  void Store(int tile, void* to, int64_t step) {
    ForRows(tile, [=](uint8_t* from, int row, int bytes) {
      std::memcpy(static_cast<char*>(to) + row * step, from, bytes);
    });
  }
  void Zero(int tile) {
    ForRows(tile, [](uint8_t* to, int, int bytes) { std::memset(to, 0, bytes); });
  }

  template <class Sum>
  void Dot(int c, int a, int b, Sum dot(const void*, const void*)) {
    EXPECT(c != a && c != b && a != b && rows[c] == rows[a] && row_bytes[a] == 4 * rows[b] &&
           row_bytes[b] == row_bytes[c]);
    ForRows(c, [&](uint8_t* sums, int m, int bytes) {
      for (int n = 0; n < bytes; n += 4) {
        Sum sum;
        std::memcpy(&sum, sums + n, 4);
        for (int k = 0; k < rows[b]; ++k) sum += dot(tiles[a][m] + 4 * k, tiles[b][k] + n);
        std::memcpy(sums + n, &sum, 4);
      }
    });
  }
} machine;

uint32_t DotOfBytes(const void* a, const void* b) {
  uint32_t sum = 0;
  for (int i = 0; i < 4; ++i) sum += static_cast<const uint8_t*>(a)[i] * static_cast<const int8_t*>(b)[i];
  return sum;
}

float DotOfBfloat16(const void* a, const void* b) {
  float values[2][2] = {};
  for (int i = 0; i < 4; ++i)
    std::memcpy(reinterpret_cast<char*>(&values[i / 2][i % 2]) + 2,
                static_cast<const char*>(i < 2 ? a : b) + i % 2 * 2, 2);
  return values[0][0] * values[1][0] + values[0][1] * values[1][1];
}

}  // namespace

#undef _tile_loadd
#undef _tile_stored
#undef _tile_zero
#undef _tile_dpbusd
#undef _tile_dpbf16ps
#define _tile_loadconfig machine.Configure
#define _tile_release() machine.configured = false
#define _tile_loadd machine.Load
#define _tile_stored machine.Store
#define _tile_zero machine.Zero
#define _tile_dpbusd(c, a, b) machine.Dot(c, a, b, DotOfBytes)
#define _tile_dpbf16ps(c, a, b) machine.Dot(c, a, b, DotOfBfloat16)

#include "cc/simd/amx-inl.h"

namespace cpuopt::simd::HWY_NAMESPACE {
namespace {

// Each word is four bytes, or two small whole numbers in bfloat16, so that all sums are exact.
template <bool kInt8>
std::vector<float> Words(int64_t count) {
  static std::mt19937 random;
  std::vector<float> words(count);
  auto small = [] { return hwy::BitCastScalar<uint32_t>(float(random() % 15) - 7); };
  for (float& word : words)
    word = hwy::BitCastScalar<float>(kInt8 ? uint32_t(random()) : small() | small() >> 16);
  return words;
}

template <bool kInt8>
void Check(int64_t rows, int64_t columns, int64_t segments, int64_t depth, bool transposed) {
  const int64_t b_step = RoundUp(columns, 16), a_step = transposed ? rows + 3 : 1, c_step = columns + 1;
  std::vector<int64_t> a_rows, a_segments, c_rows;
  for (int64_t i = 0; i < rows; ++i)
    a_rows.push_back(transposed ? i : i * 7 % rows * depth), c_rows.push_back(i * c_step);
  for (int64_t s = 0; s < segments; ++s) a_segments.push_back((segments - 1 - s) * rows * depth);
  const std::vector<float> a = Words<kInt8>(segments * depth * (transposed ? a_step : rows)),
                           bias(columns, 3);
  std::vector<float> b = Words<kInt8>(segments * depth * b_step), c(rows * c_step, 5);
  b.resize(b.size() + 16 * b_step, NAN);
  const Gemm g{a.data(), a_rows.data(), a_segments.data(), segments, depth,   a_step, b.data(),
               b_step,   c.data(),      c_rows.data(),     rows,     columns, !kInt8, {bias.data()}};
  EXPECT(amx::Takes(g));
  amx::Multiply<kInt8>(
      g, [](int64_t, int64_t, Vec x) { return kInt8 ? hn::ConvertTo(Floats(), hn::BitCast(Ints(), x)) : x; });
  EXPECT(!machine.configured);
  for (int64_t i = 0; i < rows; ++i) {
    EXPECT(c[c_rows[i] + columns] == 5);
    for (int64_t j = 0; j < columns; ++j) {
      double sum = kInt8 ? 3 : 8;
      for (int64_t k = 0; k < segments * depth; ++k) {
        const float *left = &a[a_rows[i] + a_segments[k / depth] + k % depth * a_step],
                    *right = &b[k * b_step + j];
        sum += kInt8 ? int32_t(DotOfBytes(left, right)) : DotOfBfloat16(left, right);
      }
      EXPECT(c[c_rows[i] + j] == sum);
    }
  }
}

}  // namespace
}  // namespace cpuopt::simd::HWY_NAMESPACE

int main() {
  using cpuopt::simd::HWY_NAMESPACE::Check;
  for (auto* check : {Check<true>, Check<false>}) {
    for (int64_t rows : {10, 16, 17, 32, 75}) {
      for (int64_t columns : {1, 16, 17, 40, 64}) {
        for (int64_t depth : {8, 16, 37, 128, 290})
          check(rows, columns, 1, depth, false), check(rows, columns, 1, depth, true);
        for (int64_t depth : {1, 12, 48}) check(rows, columns, 9, depth, false);
      }
    }
  }
}
