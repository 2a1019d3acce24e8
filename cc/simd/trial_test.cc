#include "cc/simd/trial.h"

#include "cc/base/expect_test.h"

namespace cpuopt::simd {
namespace {

const Arithmetic* plain;

bool IsTaken(void (*multiply)(const Gemm&)) {
  Arithmetic untried = *plain;
  untried.multiply = multiply;
  return IfItAgrees(&untried, plain) == &untried;
}

void Right(const Gemm& g) { plain->multiply(g); }

template <void kSpoil(Gemm&)>
void Spoiled(const Gemm& given) {
  Gemm g = given;
  kSpoil(g);
  plain->multiply(g);
}

void LoseThePartialTile(Gemm& g) { g.rows = std::min<int64_t>(g.rows, 32); }
void LoseAColumn(Gemm& g) { g.columns -= g.columns > 3; }
void LoseASegment(Gemm& g) { g.segments = 1; }
void LoseTheEpilogue(Gemm& g) { g.epilogue = {}; }

void WritePastARow(const Gemm& g) {
  plain->multiply(g);
  g.c[g.columns] = -1;
}

}  // namespace
}  // namespace cpuopt::simd

int main() {
  using namespace cpuopt::simd;
  for (const Arithmetic* arithmetic : {&Bfloat16(), &Int8()}) {
    plain = arithmetic;
    EXPECT(IsTaken(Right));
    for (auto* wrong : {Spoiled<LoseThePartialTile>, Spoiled<LoseAColumn>, Spoiled<LoseASegment>,
                        Spoiled<LoseTheEpilogue>, WritePastARow})
      EXPECT(!IsTaken(wrong));
  }
}
