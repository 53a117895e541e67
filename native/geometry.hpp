// Sums over features, such as dot products and distances, for a tile of pairs of points.
//
// A tile's columns are packed side by side, feature by feature, so that one vector holds the same
// feature of several points. Its rows are read where they lie, dense or sparse.
#pragma once

#include <algorithm>
#include <numeric>
#include <vector>

#include "simd.hpp"

namespace gramian {

// A tile fits the first-level cache, and is large enough to hide the cost of interpreting.
constexpr Index kTileRows = 24, kTileColumns = 128;

// Points as rows: dense, or compressed (CSR) where `starts` is set.
template <class T>
struct Table {
  const T* values;
  const int32_t* features;
  const Index* starts;
  const T* squared_norms;
  Index rows, width;
};

// One tile's worth of points from a table.
struct Span {
  const Index* ids;
  Index size;
  // Places past the end repeat the last point, so loops need no ragged edge.
  Index operator[](Index i) const { return ids[std::min(i, size - 1)]; }
};

// What one feature adds to each geometry.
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

// The columns of a tile, packed.
template <class T>
class Panels {
 public:
  // The accumulators of a dense patch, kPatchRows x kPatchVectors, just fit the registers.
  static constexpr int kPatchRows = kVectorBytes == 64 ? 6 : 3, kPatchVectors = 4;
  static constexpr Index kPatchColumns = kPatchVectors * kLanes<T>;

  Panels(const Table<T>& table, bool dots_only)
      : table_(table),
        posted_(dots_only && table.starts &&
                table.starts[table.rows] < kMaxPostedDensity * table.rows * table.width),
        packed_(table.starts ? 0 : table.width * kTileColumns),
        slots_(table.starts ? table.width : 0) {}

  void pack(Span columns) {
    width_ = round_up(columns.size, kPatchColumns);
    for (Index c = 0; c < width_; ++c) squared_norms_[c] = table_.squared_norms[columns[c]];
    if (!table_.starts) return pack_dense(columns);
    assign_slots(columns);
    posted_ ? pack_postings(columns) : pack_strips(columns);
  }

  const T* squared_norms() const { return squared_norms_; }

  template <class Term>
  void sum(const Table<T>& left, Span rows, T* tile) const {
    if (!table_.starts) return sum_dense<Term>(left, rows, tile);
    posted_ ? sum_postings(left, rows, tile) : sum_strips<Term>(left, rows, tile);
  }

 private:
  // This many features of a patch's columns stay in the first-level cache.
  static constexpr Index kDepth = 16384 / (kPatchColumns * sizeof(T));
  // A sparse row needs this many independent sums to hide the latency of each.
  static constexpr int kStripVectors = 8;
  static constexpr Index kStrip = kStripVectors * kLanes<T>;
  // Below this density, a slot with a place for every column would be nearly all zeros.
  static constexpr double kMaxPostedDensity = 0.02;

  struct Posting {
    int32_t column;
    T value;
  };

  void pack_dense(Span columns) {
    const Index d = table_.width;
    for (Index first = 0; first < d; first += kDepth)
      for (Index c = 0; c < width_; ++c) {
        const T* point = table_.values + columns[c] * d;
        T* lane = &packed_[c / kPatchColumns * kPatchColumns * d + c % kPatchColumns];
        for (Index k = first; k < std::min(d, first + kDepth); ++k)
          lane[k * kPatchColumns] = point[k];
      }
  }

  // Each feature that some column has gets a slot. All the others share slot 0, which is empty.
  void assign_slots(Span columns) {
    for (int32_t feature : present_) slots_[feature] = 0;
    present_.clear();
    for (Index c = 0; c < columns.size; ++c)
      for (Index k = table_.starts[columns[c]]; k < table_.starts[columns[c] + 1]; ++k)
        if (int32_t& slot = slots_[table_.features[k]]; slot == 0) {
          present_.push_back(table_.features[k]);
          slot = static_cast<int32_t>(present_.size());
        }
  }

  // A slot holds its feature's value in every column.
  void pack_strips(Span columns) {
    const Index slots = present_.size() + 1, size = slots * round_up(width_, kStrip);
    if (size > capacity_) packed_ = Buffer<T>(capacity_ = size + size / 4);
    std::fill_n(packed_.get(), size, T{});
    for (Index c = 0; c < columns.size; ++c) {
      T* lane = &packed_[c / kStrip * kStrip * slots + c % kStrip];
      for (Index k = table_.starts[columns[c]]; k < table_.starts[columns[c] + 1]; ++k)
        lane[slots_[table_.features[k]] * kStrip] = table_.values[k];
    }
  }

  // An inverted index: a slot lists only the columns that have its feature.
  void pack_postings(Span columns) {
    const auto for_each_value = [&](auto visit) {
      for (Index c = 0; c < columns.size; ++c)
        for (Index k = table_.starts[columns[c]]; k < table_.starts[columns[c] + 1]; ++k)
          visit(slots_[table_.features[k]], Posting{int32_t(c), table_.values[k]});
    };
    lists_.assign(present_.size() + 3, 0);
    for_each_value([&](Index slot, Posting) { ++lists_[slot + 2]; });
    std::partial_sum(lists_.begin(), lists_.end(), lists_.begin());
    postings_.resize(lists_.back());
    for_each_value([&](Index slot, Posting posting) { postings_[lists_[slot + 1]++] = posting; });
  }

  void sum_postings(const Table<T>& left, Span rows, T* tile) const {
    for (Index r = 0; r < rows.size; ++r) {
      T* sums = tile + r * kTileColumns;
      std::fill_n(sums, kTileColumns, T{});
      for (Index k = left.starts[rows[r]], end = left.starts[rows[r] + 1]; k < end; ++k) {
        const Index slot = slots_[left.features[k]];
        const T value = left.values[k];
        for (Index at = lists_[slot]; at < lists_[slot + 1]; ++at)
          sums[postings_[at].column] += value * postings_[at].value;
      }
    }
  }

  template <class Term>
  void sum_dense(const Table<T>& left, Span rows, T* tile) const {
    const Index d = left.width;
    const T* points[kTileRows];
    for (Index r = 0; r < kTileRows; ++r) points[r] = left.values + rows[r] * d;
    for (Index first = 0; first == 0 || first < d; first += kDepth) {
      for (Index c = 0; c < width_; c += kPatchColumns)
        for (Index r = 0; r < rows.size; r += kPatchRows)
          sum_patch<Term>(points + r, &packed_[c * d], first, std::min(first + kDepth, d),
                          tile + r * kTileColumns + c);
    }
  }

  template <class Term>
  static inline void sum_patch(const T* const* points, const T* panel, Index begin, Index end,
                               T* patch) {
    Vec<T> sums[kPatchRows][kPatchVectors] = {};
    for (Index k = begin; k < end; ++k)
      for (int b = 0; b < kPatchVectors; ++b)
        for (int a = 0; a < kPatchRows; ++a)
          sums[a][b] += Term::of(points[a][k], load(panel + k * kPatchColumns + b * kLanes<T>));
    for (int a = 0; a < kPatchRows; ++a)
      for (int b = 0; b < kPatchVectors; ++b) {
        T* out = patch + a * kTileColumns + b * kLanes<T>;
        store(out, begin > 0 ? load(out) + sums[a][b] : sums[a][b]);
      }
  }

  // Starts from the sum for a row of zeros, and corrects it at the features that the row has.
  template <class Term>
  void sum_strips(const Table<T>& left, Span rows, T* tile) const {
    constexpr bool kZerosCount = !std::is_same_v<Term, Product<T>>;
    const Index slots = present_.size() + 1;
    const int32_t *slot_of = slots_.data(), *features = left.features;
    const T* values = left.values;
    for (Index c = 0; c < width_; c += kStrip) {
      const T* strip = &packed_[c * slots];
      Vec<T> from_zero[kStripVectors] = {};
      for (Index slot = 1; kZerosCount && slot < slots; ++slot)
        for (int b = 0; b < kStripVectors; ++b)
          from_zero[b] += Term::of(0, load(strip + slot * kStrip + b * kLanes<T>));
      for (Index r = 0; r < rows.size; ++r) {
        Vec<T> sums[kStripVectors];
        for (int b = 0; b < kStripVectors; ++b) sums[b] = from_zero[b];
        for (Index k = left.starts[rows[r]], end = left.starts[rows[r] + 1]; k < end; ++k) {
          const T* slot = strip + slot_of[features[k]] * kStrip;
          for (int b = 0; b < kStripVectors; ++b) {
            const Vec<T> z = load(slot + b * kLanes<T>);
            sums[b] += Term::of(values[k], z);
            if constexpr (kZerosCount) sums[b] -= Term::of(0, z);
          }
        }
        for (int b = 0; b < kStripVectors; ++b)
          store(tile + r * kTileColumns + c + b * kLanes<T>, sums[b]);
      }
    }
  }

  Table<T> table_;
  bool posted_;
  Buffer<T> packed_;
  Index capacity_ = 0, width_ = 0;
  std::vector<int32_t> slots_, present_;
  std::vector<Index> lists_;
  std::vector<Posting> postings_;
  T squared_norms_[kTileColumns];
};

}  // namespace gramian
