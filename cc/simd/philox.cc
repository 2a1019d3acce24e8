#include "cc/simd/philox.h"

#include <algorithm>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cc/simd/philox.cc"
#include "hwy/foreach_target.h"

#include "cc/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace cpuopt::simd::HWY_NAMESPACE {

// Writes four vectors. Lane i has the counter plus i.
HWY_INLINE void PhiloxVectors(unsigned __int128 counter, uint32_t key0, uint32_t key1, float* out) {
  const hn::RebindToUnsigned<Floats> words;
  auto all = [=](uint32_t word) HWY_ATTR { return hn::Set(words, word); };
  auto a = hn::Add(all(counter), hn::Iota(words, 0));
  const auto carries = hn::Lt(a, all(counter));
  auto upper = [&](int shift) HWY_ATTR {
    return hn::IfThenElse(carries, all((counter + (uint64_t{1} << 32)) >> shift), all(counter >> shift));
  };
  auto b = upper(32), c = upper(64), d = upper(96);
  const auto first = all(0xD2511F53), second = all(0xCD9E8D57);
  HWY_UNROLL(10)
  for (int round = 0; round < 10; ++round, key0 += 0x9E3779B9, key1 += 0xBB67AE85) {
    const auto next_a = hn::Xor3(hn::MulHigh(c, second), b, all(key0));
    const auto next_c = hn::Xor3(hn::MulHigh(a, first), d, all(key1));
    b = hn::Mul(c, second), d = hn::Mul(a, first), a = next_a, c = next_c;
  }
  auto fraction = [=](auto bits) HWY_ATTR {
    return hn::Sub(hn::BitCast(Floats(), hn::OrAnd(all(0x3f800000), bits, all(0x7fffff))), Splat(1));
  };
  hn::StoreInterleaved4(fraction(a), fraction(b), fraction(c), fraction(d), Floats(), out);
}

void PhiloxUniform(const uint32_t* state, uint64_t skipped, float* out, int64_t count) {
  unsigned __int128 counter = 0;
  for (int word = 3; word >= 0; --word) counter = counter << 32 | state[word];
  float tail[4 * hn::MaxLanes(Floats())];
  for (counter += skipped; count > 0; count -= 4 * Lanes(), out += 4 * Lanes(), counter += Lanes()) {
    PhiloxVectors(counter, state[4], state[5], count < 4 * Lanes() ? tail : out);
    if (count < 4 * Lanes()) return void(std::copy_n(tail, count, out));
  }
}

}  // namespace cpuopt::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace cpuopt::simd {

HWY_EXPORT(PhiloxUniform);

void PhiloxUniform(const uint32_t* state, uint64_t skipped, float* out, int64_t count) {
  HWY_DYNAMIC_DISPATCH(PhiloxUniform)(state, skipped, out, count);
}

}  // namespace cpuopt::simd
#endif
