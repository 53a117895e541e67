// Sums over features, such as dot products and distances, for a tile of pairs of points.
//
// A tile's columns are packed side by side, feature by feature, so that one vector holds the same
// feature of several points. Its rows are read where they lie, dense or sparse.
#pragma once

#include "simd.hpp"

namespace gramian {

// A tile fits the first-level cache, and is large enough to hide the cost of interpreting.
constexpr Index kTileRows = 24, kTileColumns = 128;

// The sums of a dense micro-tile, kMicroTileRows x kMicroTileVectors, just fit the registers.
constexpr int kMicroTileRows = kVectorBytes == 64 ? 6 : 3, kMicroTileVectors = 4;
template <class T>
constexpr Index kMicroTileColumns = kMicroTileVectors * kLanes<T>;
// A tile's width is padded to a multiple of this. What lies beyond may be anything.
template <class T>
constexpr Index kColumnUnit = kMicroTileColumns<T> / 2;

// Points as rows: dense, or compressed (CSR) where `starts` is set.
template <class T>
struct Table {
  const T* values;
  const int32_t* features;
  const Index* starts;
  const T* squared_norms;
  Index rows, width;
  double unit = 0;          // set where the values are the words of bytes.hpp
  bool indicators = false;  // whether the rows suit indicators.hpp
  // A stored point is within input_error·‖x‖ + offset_error of the one that it stands for.
  double input_error = 0, offset_error = 0;
};

// One tile's worth of points from a table.
struct Span {
  const Index* ids;
  Index size;
  // Places past the end repeat the last point, so loops need no ragged edge.
  Index operator[](Index i) const { return ids[std::min(i, size - 1)]; }
  Span part(Index begin, Index end) const { return {ids + begin, end - begin}; }
};

// What one feature adds to each metric.
template <class T>
struct Product {
  static Vec<T> of(T x, Vec<T> z) { return x * z; }
};
template <class T>
struct SquaredDifference {
  static Vec<T> of(T x, Vec<T> z) { return (x - z) * (x - z); }
};
template <class T>
struct AbsoluteDifference {
  static Vec<T> of(T x, Vec<T> z) { return absolute<T>(x - z); }
};
template <class T>
struct ChiSquared {
  static Vec<T> of(T x, Vec<T> z) {
    return (x - z) * (x - z) / larger(x + z, splat(std::numeric_limits<T>::min()));
  }
};
template <class T>
struct Minimum {
  static Vec<T> of(T x, Vec<T> z) { return smaller(splat(x), z); }
};

template <class Term, class T>
inline Vec<T> plus(Term, Vec<T> sums, T x, Vec<T> z) {
  return sums + Term::of(x, z);
}

// The columns of a tile from a dense table, packed in panels as wide as a micro-tile.
template <class T>
class DensePanels {
 public:
  static constexpr Index kPanel = kMicroTileColumns<T>;
  // This many features of a panel stay in the first-level cache.
  static constexpr Index kDepth = 16384 / (kPanel * sizeof(T));

  // Packing flips these bits of each integer. Wide panels that serve `dots_only` are streamed.
  DensePanels(const Table<T>& table, bool dots_only, Bits<T> flipped = 0)
      : table_(table),
        flipped_(flipped),
        is_streamed_(dots_only && table.width * kTileColumns * sizeof(T) > kCachedBytes),
        depth_(is_streamed_ ? kDepth : table.width),
        packed_(depth_ * kTileColumns),
        band_(is_streamed_ * kBandRows * kTileColumns) {}

  void pack(Span columns) {
    columns_ = columns, width_ = round_up(columns.size, kColumnUnit<T>), next_ = {};
    for (Index first = 0; first < table_.width && !is_streamed_; first += kDepth) pack_from(first);
  }

  // For the first rows of the span. The later tiles of these columns will ask for the others.
  template <class Term>
  void sum(const Table<T>& left, Span rows, T* tile) {
    const Index height = std::min(rows.size, kTileRows);
    if (!is_streamed_) return sum_band<Term>(left, rows, height, tile);
    if (rows.ids != next_.ids || !next_.size) {
      next_ = rows.part(0, std::min(rows.size, kBandRows)), next_sums_ = band_.get();
      sum_band<Term>(left, next_, next_.size, next_sums_);
    }
    std::copy_n(next_sums_, height * kTileColumns, tile);
    next_ = next_.part(height, next_.size), next_sums_ += height * kTileColumns;
  }

 private:
  // Larger panels would leave the second-level cache between two tiles. They are streamed: packed
  // kDepth features at a time, for a whole band of tiles.
  static constexpr size_t kCachedBytes = 1 << 20;
  static constexpr Index kBandRows = 22 * kTileRows;
  // The side of the squares that are transposed in registers.
  static constexpr Index kSide = 16 / sizeof(T);

  // `depth` features of a few rows and one panel. As many `points` again follow, to be prefetched.
  struct MicroTile {
    const T* const* points;
    Index first, depth;
    const T* panel;
    T* sums;
  };

  // Where the panel that holds this column has this multiple of kDepth among its features.
  T* panel(Index column, Index first) const {
    return &packed_[(column / kPanel * depth_ + (is_streamed_ ? 0 : first)) * kPanel];
  }

  // Packing is most of the work in predicting one row.
  void pack_from(Index first) {
    const Index d = table_.width, depth = std::min(kDepth, d - first);
    for (Index c = 0; c < width_; c += kSide) {
      T *const lanes = panel(c, first) + c % kPanel, *lines[kSide];
      const T* points[kSide];
      for (Index n = 0; n < kSide; ++n) {
        points[n] = table_.values + columns_[c + n] * d + first, lines[n] = lanes + n * kPanel;
        for (Index k = 0; k < depth; k += kCacheLine<T>)
          __builtin_prefetch(table_.values + columns_[c + n + 2 * kSide] * d + first + k);
      }
      Index k = 0;
      for (; k + kSide <= depth; k += kSide) transpose_square<T>(points, k, lines, k * kPanel);
      for (; k < depth; ++k)
        for (Index n = 0; n < kSide; ++n) lanes[k * kPanel + n] = points[n][k];
    }
    if constexpr (std::is_integral_v<T>)
      for (Index c = 0; c < width_; c += kPanel)
        for (T *word = panel(c, first), *end = word + depth * kPanel; word < end; ++word)
          *word ^= flipped_;
  }

  template <class Term>
  void sum_band(const Table<T>& left, Span rows, Index height, T* out) {
    const Index d = left.width;
    const T* points[kBandRows + kMicroTileRows];
    for (Index r = 0, count = round_up(height, kMicroTileRows) + kMicroTileRows; r < count; ++r)
      points[r] = left.values + rows[r] * d;
    for (Index first = 0; first == 0 || first < d; first += kDepth) {
      if (is_streamed_) pack_from(first);
      for (Index c = 0; c < width_; c += kPanel)
        for (Index r = 0; r < height; r += kMicroTileRows) {
          const MicroTile at{points + r, first, std::min(kDepth, d - first), panel(c, first),
                             out + r * kTileColumns + c};
          if (c + kPanel > width_)
            sum_micro_tile<Term, kMicroTileRows, kMicroTileVectors / 2>(at);
          else if (height == 1)
            sum_micro_tile<Term, 1, kMicroTileVectors>(at);
          else
            sum_micro_tile<Term, kMicroTileRows, kMicroTileVectors>(at);
        }
    }
  }

  template <class Term, int Rows, int Vectors>
  __attribute__((always_inline)) static inline void sum_micro_tile(const MicroTile& at) {
    Vec<T> sums[Rows][Vectors] = {};
    const auto add = [&](Index k) __attribute__((always_inline)) {
      for (int b = 0; b < Vectors; ++b)
        for (int a = 0; a < Rows; ++a)
          sums[a][b] = plus(Term{}, sums[a][b], at.points[a][at.first + k],
                            load(at.panel + k * kPanel + b * kLanes<T>));
    };
    Index k = 0;
    // Too many rows are read at once for the processor to foresee the next ones.
    while (k + kCacheLine<T> <= at.depth) {
      for (int a = 0; a < Rows; ++a)
        __builtin_prefetch(at.points[kMicroTileRows + a] + at.first + k);
#pragma GCC unroll 1
      for (const Index end = k + kCacheLine<T>; k < end; ++k) add(k);
    }
    for (; k < at.depth; ++k) add(k);
    for (int a = 0; a < Rows; ++a)
      for (int b = 0; b < Vectors; ++b) {
        T* out = at.sums + a * kTileColumns + b * kLanes<T>;
        store(out, at.first > 0 ? load(out) + sums[a][b] : sums[a][b]);
      }
  }

  Table<T> table_;
  Bits<T> flipped_;
  bool is_streamed_;
  Index depth_;
  Buffer<T> packed_, band_;
  Span columns_{};
  Index width_ = 0;
  // The rows of the band that no tile has taken yet.
  Span next_{};
  T* next_sums_ = nullptr;
};

}  // namespace gramian
