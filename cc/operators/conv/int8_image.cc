// Puts each image into int8 once, and reads its windows where they lie. The direct algorithm would recode a
// pixel for every window that holds it.

#include "cc/operators/conv/convolution.h"
#include "cc/operators/cost.h"
#include "cc/operators/tiled_contraction.h"

namespace cpuopt {
namespace {

bool IsBytes(const Image& image) { return InfoOf(image.type).bytes == 1; }

// The padded image, with each pixel in whole words.
struct WordImage {
  explicit WordImage(const Convolution& conv)
      : elements(simd::Int8().elements), pixel(CeilDiv(conv.image.channels(), elements)) {
    const Window& window = conv.window;
    is_the_input = conv.image.type == DataType::kUint8 && pixel * 4 == conv.image.channels() &&
                   window.Each(&WindowAxis::before) == Dims(3, 0) && !window.padded();
    const Dims sizes = (is_the_input ? window : WithoutPadding(window)).Each(&WindowAxis::input);
    const int64_t slack = !IsBytes(conv.image) ? simd::FloatLanes() + simd::Int8().terms : 0;
    row = Product({sizes[2], pixel}) + slack, rows = Product({conv.image.batch(), sizes[0], sizes[1]});
    Dims steps = DenseStrides({conv.image.batch(), sizes[0], sizes[1], Product({row, elements})});
    steps[3] = pixel * elements;
    contraction = WindowsAsRows(conv, steps);
    contraction.arithmetic = &simd::Int8(), contraction.quantization = conv.precision.quantization;
    contraction.rows_per_range =
        std::max<int64_t>(1, !IsBytes(conv.image) ? window.outputs() : conv.pixels());
  }

  int64_t copied_words() const { return is_the_input ? 0 : Product({rows, row}); }

  int64_t elements, pixel, row, rows;  // to a word; words; words; in all
  bool is_the_input;
  Contraction contraction;
};

template <class Element>
void CopyBytes(const uint8_t* from, int64_t pixels, int64_t channels, uint8_t flip, float* words) {
  Element* to = reinterpret_cast<Element*>(words);
  const int64_t padded = RoundUp(channels, sizeof(float) / sizeof(Element));
  if (padded == channels) channels *= std::exchange(pixels, 1);
  for (; pixels--; from += channels, to += padded)
    std::transform(from, from + channels, to, [=](uint8_t q) { return q ^ flip; });
}

class Int8Image : public Core {
 public:
  explicit Int8Image(const Convolution& conv)
      : conv_(conv), image_(conv), tiled_(image_.contraction, conv.threads) {
    allows_residual_in_place = finishes_narrow = true;
    scratch_bytes = image_.copied_words() * sizeof(float) + tiled_.scratch_bytes(),
    table_bytes = tiled_.table_bytes();
  }

  void Run(const Call& call, const simd::Epilogue& epilogue, Target out) const override {
    const std::vector<simd::Quantization> ranges = RangesOf(call);
    if (ranges.empty()) return RunDirectly(conv_, call, epilogue, out);
    std::vector<float> terms(2 * ranges.size());
    for (size_t i = 0; i < ranges.size(); ++i) ranges[i].WriteTerms(&terms[2 * i]);
    const Scratch<float> words(image_.copied_words());
    if (image_.copied_words()) {
      call.threads.ForRanges(image_.rows, 8 * Vectors(image_.row * image_.elements) + 20,
                             [&](Range rows, int) {
                               for (int64_t row = rows.begin; row < rows.end; ++row)
                                 WriteRow(call, ranges, row, words.get() + row * image_.row);
                             });
    }
    tiled_.Run(call, {image_.is_the_input ? call.In(0) : words.get(), call.inputs[conv_.filter.input],
                      conv_.filter.start, out, epilogue, terms.data()});
  }

 private:
  // One for all the 8-bit images, or one for each float image; none unless those are all finite.
  // Beside whole weights, the zero point is the input after the filter.
  std::vector<simd::Quantization> RangesOf(const Call& call) const {
    const simd::Quantization& given = conv_.precision.quantization;
    if (IsBytes(conv_.image)) {
      if (!given.whole_weights) return {given};
      const int32_t zero_point = *static_cast<const int32_t*>(call.inputs[conv_.filter.input + 1]);
      return {{.step = 1, .zero_point = zero_point + flip()}};
    }
    const int64_t batch = conv_.image.batch(), size = Product(conv_.image.shape) / batch,
                  parts = CeilDiv(size, 8192);
    std::vector<simd::Extremes> extremes(batch * parts);
    call.threads.ForRanges(extremes.size(), StreamCycles(size / parts) / 2, [&](Range some, int) {
      for (int64_t i = some.begin; i < some.end; ++i) {
        const Range part = Piece(size, parts, i % parts);
        extremes[i] = simd::ExtremesOf(conv_.image.Part(call) + (i / parts * size + part.begin), part.size());
      }
    });
    std::vector<simd::Quantization> ranges(batch, given);
    for (int64_t image = 0; image < batch; ++image) {
      float low = 0, high = 0;
      for (const simd::Extremes& part : absl::MakeSpan(extremes).subspan(image * parts, parts)) {
        if (!part.finite()) return {};
        low = std::min(low, part.low), high = std::max(high, part.high);
      }
      if (given.step == 0) ranges[image].Cover(low, high);
    }
    return ranges;
  }

  // What makes the bytes unsigned.
  uint8_t flip() const { return conv_.image.type == DataType::kInt8 ? 128 : 0; }

  void WriteRow(const Call& call, const std::vector<simd::Quantization>& ranges, int64_t index,
                float* to) const {
    const PaddedRow row = conv_.image.RowOf(conv_.window, index);
    const simd::Quantization& range = ranges[ranges.size() > 1 ? row.image : 0];
    const int64_t channels = conv_.image.channels(),
                  start = (row.stored + row.inside.begin - conv_.window[2].before) * channels;
    float* inside = to + row.inside.begin * image_.pixel;
    if (row.inside.size() && !IsBytes(conv_.image)) {
      const int64_t zero = 0;
      simd::Int8().recode_rows(conv_.image.Part(call),
                               {.a_rows = &start,
                                .a_segments = &zero,
                                .segments = 1,
                                .depth = row.inside.size() * channels,
                                .rows = 1},
                               range, nullptr, inside, 0);
    } else if (row.inside.size()) {
      (image_.elements == 4 ? CopyBytes<uint8_t>
                            : CopyBytes<uint16_t>)(static_cast<const uint8_t*>(call.inputs[0]) + start,
                                                   row.inside.size(), channels, flip(), inside);
    }
    const uint32_t zeros = range.zero_point * (image_.elements == 4 ? 0x01010101u : 0x00010001u);
    uint32_t* words = reinterpret_cast<uint32_t*>(to);
    std::fill_n(words, row.inside.begin * image_.pixel, zeros);
    std::fill(words + row.inside.end * image_.pixel, words + image_.row, zeros);
  }

  Convolution conv_;
  WordImage image_;
  TiledContraction tiled_;
};

}  // namespace

void OfferInt8Image(const Convolution& conv, Candidates<Core>& candidates) {
  const bool floats = conv.precision.kind == Precision::kInt8 && !conv.empty() && conv.groups == 1 &&
                      conv.image.dense() && conv.window.taps() > 1 && conv.image.channels() % 4 == 0 &&
                      conv.window.taps() * conv.group_in() <= simd::kDeepestInt8;
  if (!floats && !IsBytes(conv.image)) return;
  const WordImage image(conv);
  candidates.push_back({"image_int8",
                        image.contraction.Cycles() + 8 * Vectors(image.copied_words() * image.elements),
                        [conv] { return std::make_unique<Int8Image>(conv); }});
}

}  // namespace cpuopt
