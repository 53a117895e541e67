// Exact dot products of points whose features are bytes times one unit, such as pixels or counts.
//
// A table holds several features to a word, and a word takes the place of a feature in the dense
// loops. With VNNI one instruction then does the work of four, and with AVX2 that of two.
#pragma once

#include "metrics.hpp"
#include "processor.hpp"

namespace gramian {

struct ByteProduct {};

#if defined(__AVX2__) && !defined(__AVX512F__)

// Each feature takes 16 bits, since AVX2's products of bytes can overflow.
constexpr int kFeaturesPerWord = 2;
constexpr int32_t kWordOfZeros = 0;

inline bool has_fast_bytes() { return true; }

inline Vec<int32_t> plus(ByteProduct, Vec<int32_t> sums, int32_t x, Vec<int32_t> z) {
  return sums + Vec<int32_t>(_mm256_madd_epi16(__m256i(splat(x)), __m256i(z)));
}

#else

// Each byte is a feature minus 128.
constexpr int kFeaturesPerWord = 4;
constexpr int32_t kWordOfZeros = int32_t(0x80808080);

inline bool has_fast_bytes() {
#if defined(__AVX512F__)
  return processor().avx512_vnni;
#else
  return false;
#endif
}

// Adds the products of x's four signed bytes with the four unsigned ones in each word of z.
inline Vec<int32_t> plus(ByteProduct, Vec<int32_t> sums, int32_t x, Vec<int32_t> z) {
#if defined(__AVX512F__)
  // An intrinsic would make the whole module need VNNI, which early AVX-512 lacks.
  asm("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(z), "v"(splat(x)));
#else
  for (int shift = 0; shift < 32; shift += 8) sums += int8_t(x >> shift) * (z >> shift & 255);
#endif
  return sums;
}

#endif

// Writes x / unit, rounded, as a table holds it. Returns the largest relative error of that, and
// the sum of the squares. The error is infinite if a value does not fit.
inline std::pair<double, double> to_bytes(const double* x, Index width, double unit, void* words) {
  using Feature = std::conditional_t<kFeaturesPerWord == 4, uint8_t, uint16_t>;
  using V = Vec<double>;
  // Adding this rounds to a whole number.
  constexpr double rounder = 0x1.8p52;
  V worst = {}, squares = {};
  for (Index k = 0; k < round_up(width, 8); k += kLanes<double>) {
    const V scaled = load_some(x + k, width - k) * (1 / unit), shifted = scaled + rounder;
    const V whole = shifted - rounder, off = absolute<double>(scaled - whole);
    // A rough reciprocal is never too small. That of zero is huge.
    const V error = off * rough_reciprocal<double>(whole);
    worst = ((scaled >= 0) & (whole < 256)) ? larger(error, worst) : splat(kInfinity<double>);
    squares += whole * whole;
    using Features = typename VectorOf<Feature, kLanes<double> * sizeof(Feature)>::type;
    const Features features =
        __builtin_convertvector(BitVec<double>(shifted), Features) ^ Feature(kWordOfZeros);
    std::memcpy(static_cast<Feature*>(words) + k, &features, sizeof features);
  }
  return {highest<double>(worst), total<double>(squares)};
}

template <class T>
class BytePanels {
 public:
  explicit BytePanels(const Table<T>& table)
      : words_(in_words(table), true, kWordOfZeros),
        squared_unit_(T(table.unit * table.unit)),
        zeros_(in_words(table).width, kWordOfZeros),
        sums_((kTileRows + kMicroTileRows) * kTileColumns) {}

  void pack(Span columns) {
    words_.pack(columns);
    width_ = round_up(columns.size, kColumnUnit<T>);
    const Index first = 0;
    words_.sum<ByteProduct>({zeros_.data(), nullptr, nullptr, nullptr, 1, Index(zeros_.size())},
                            {&first, 1}, at_zero());
  }

  // Dot products are the only metric that bytes are chosen for.
  template <class Term>
  void sum(const Table<T>& left, Span rows, T* tile) {
    words_.sum<ByteProduct>(in_words(left), rows, sums_.get());
    const int32_t *sums = sums_.get(), *offsets = at_zero();
    const T scale = squared_unit_;
    for (Index r = 0, width = width_; r < std::min(rows.size, kTileRows);
         ++r, sums += kTileColumns, tile += kTileColumns)
      for (Index c = 0; c < width; ++c) tile[c] = scale * T(sums[c] - offsets[c]);
  }

 private:
  static Table<int32_t> in_words(const Table<T>& table) {
    return {reinterpret_cast<const int32_t*>(table.values),  nullptr, nullptr, nullptr, table.rows,
            table.width * Index(sizeof(T) / sizeof(int32_t))};
  }
  // The sums for a row of zeros, which is what any offset of 128 adds to every row's.
  int32_t* at_zero() const { return &sums_[kTileRows * kTileColumns]; }

  DensePanels<int32_t> words_;
  T squared_unit_;
  std::vector<int32_t> zeros_;
  Buffer<int32_t> sums_;
  Index width_ = 0;
};

}  // namespace gramian
