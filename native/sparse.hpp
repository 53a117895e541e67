// The metrics of metrics.hpp, for sparse points.
//
// Each feature that the columns of a tile have gets a slot. A slot is a strip, with a place for
// every column, or for a rare feature a short list of postings, as in an inverted index.
#pragma once

#include <vector>

#include "metrics.hpp"

namespace gramian {

// Below this density, most strips would be nearly all zeros.
template <class T>
bool is_very_sparse(const Table<T>& table) {
  return table.starts[table.rows] < 0.02 * table.rows * table.width;
}

template <class T>
class SparsePanels {
 public:
  // Postings serve only dot products, to which a zero adds nothing.
  SparsePanels(const Table<T>& table, bool dots_only)
      : table_(table), posted_(dots_only && is_very_sparse(table)), slots_(table.width) {}

  void pack(Span columns) {
    // A strip is halved where that spares computing columns that are not there.
    strip_ = columns.size > kMicroTileColumns<T> ? kStrip : kMicroTileColumns<T>;
    width_ = round_up(columns.size, strip_);
    assign_slots(columns);
    if (strips_ * width_ > capacity_)
      packed_ = Buffer<T>(capacity_ = (strips_ + strips_ / 4) * width_);
    std::fill_n(packed_.get(), strips_ * width_, T{});
    for (Index c = 0; c < columns.size; ++c) {
      T* lane = &packed_[c / strip_ * strip_ * strips_ + c % strip_];
      for_each_entry(table_, columns[c], [&](int32_t slot, T value) {
        if (slot > 0)
          lane[slot * strip_] = value;
        else
          postings_[-slot].add(c, value);
      });
    }
  }

  template <class Term>
  void sum(const Table<T>& left, Span rows, T* tile) {
    rows.size = std::min(rows.size, kTileRows);
    if (posted_)
      return strip_ == kStrip ? sum_posted<kStripVectors>(left, rows, tile)
                              : sum_posted<kMicroTileVectors>(left, rows, tile);
    strip_ == kStrip ? sum_strips<Term, kStripVectors>(left, rows, tile)
                     : sum_strips<Term, kMicroTileVectors>(left, rows, tile);
  }

 private:
  // A sparse row needs this many independent sums to hide the latency of each.
  static constexpr int kStripVectors = 2 * kMicroTileVectors;
  static constexpr Index kStrip = kStripVectors * kLanes<T>;

  // All places are always added, since a loop of varying length would be mispredicted.
  struct Postings {
    static constexpr int kPlaces = 4;
    T values[kPlaces] = {};
    uint8_t columns[kPlaces], used = 0;

    // The unused places add their zeros to columns all over the tile, so none waits for another.
    explicit Postings(Index number) {
      for (int n = 0; n < kPlaces; ++n) columns[n] = (number * kPlaces + n) % kMicroTileColumns<T>;
    }
    void add(Index column, T value) { columns[used] = uint8_t(column), values[used++] = value; }
  };

  struct Entry {
    int32_t slot;
    T value;
  };

  template <class Visit>
  void for_each_entry(const Table<T>& table, Index row, Visit visit) const {
    const int32_t *slot_of = slots_.data(), *features = table.features;
    const T* values = table.values;
    for (Index k = table.starts[row], end = table.starts[row + 1]; k < end; ++k)
      visit(slot_of[features[k]], values[k]);
  }

  // Strips count up from 1, and postings down from -1. Absent features share strip 0, all zeros.
  void assign_slots(Span columns) {
    for (int32_t feature : present_) slots_[feature] = 0;
    present_.clear();
    for (Index c = 0; c < columns.size; ++c)
      for (Index k = table_.starts[columns[c]]; k < table_.starts[columns[c] + 1]; ++k)
        if (!slots_[table_.features[k]]++) present_.push_back(table_.features[k]);
    strips_ = 1;
    postings_.assign(1, Postings(0));
    for (int32_t feature : present_)
      if (int32_t& slot = slots_[feature]; posted_ && slot <= Postings::kPlaces) {
        slot = -int32_t(postings_.size());
        postings_.emplace_back(postings_.size());
      } else {
        slot = int32_t(strips_++);
      }
  }

  // Starts from the sum for a row of zeros, and corrects it at the features that the row has.
  template <class Term, int Vectors>
  void sum_strips(const Table<T>& left, Span rows, T* tile) const {
    constexpr bool kZerosCount = !std::is_same_v<Term, Product<T>>;
    constexpr Index width = Vectors * kLanes<T>;
    for (Index c = 0; c < width_; c += width) {
      const T* strips = &packed_[c * strips_];
      Vec<T> from_zero[Vectors] = {};
      for (Index slot = 1; kZerosCount && slot < strips_; ++slot)
        for (int b = 0; b < Vectors; ++b)
          from_zero[b] += Term::of(0, load(strips + slot * width + b * kLanes<T>));
      for (Index r = 0; r < rows.size; ++r) {
        Vec<T> sums[Vectors];
        for (int b = 0; b < Vectors; ++b) sums[b] = from_zero[b];
        for_each_entry(left, rows[r], [&](Index slot, T value) {
          for (int b = 0; b < Vectors; ++b) {
            const Vec<T> z = load(strips + slot * width + b * kLanes<T>);
            sums[b] += Term::of(value, z);
            if constexpr (kZerosCount) sums[b] -= Term::of(0, z);
          }
        });
        for (int b = 0; b < Vectors; ++b)
          store(tile + r * kTileColumns + c + b * kLanes<T>, sums[b]);
      }
    }
  }

  template <int Vectors>
  void sum_posted(const Table<T>& left, Span rows, T* tile) {
    constexpr Index width = Vectors * kLanes<T>;
    for (Index r = 0; r < rows.size; ++r, tile += kTileColumns) {
      const size_t length = left.starts[rows[r] + 1] - left.starts[rows[r]];
      entries_.resize(std::max(entries_.size(), 2 * length));
      Entry *const common = entries_.data(), *const rare = common + length;
      Entry *common_end = common, *rare_end = rare;
      for_each_entry(left, rows[r], [&](int32_t slot, T value) {
        *common_end = *rare_end = {slot, value};
        common_end += slot > 0, rare_end += slot < 0;
      });
      for (Index c = 0; c < width_; c += width) {
        Vec<T> sums[Vectors] = {};
        for (const Entry* entry = common; entry < common_end; ++entry)
          for (int b = 0; b < Vectors; ++b)
            sums[b] +=
                entry->value * load(&packed_[c * strips_ + entry->slot * width + b * kLanes<T>]);
        for (int b = 0; b < Vectors; ++b) store(tile + c + b * kLanes<T>, sums[b]);
      }
      for (const Entry* entry = rare; entry < rare_end; ++entry) {
        const auto [slot, value] = *entry;
        const Postings& list = postings_[-slot];
        for (int n = 0; n < Postings::kPlaces; ++n) tile[list.columns[n]] += value * list.values[n];
      }
    }
  }

  Table<T> table_;
  bool posted_;
  std::vector<int32_t> slots_, present_;
  Buffer<T> packed_;
  Index capacity_ = 0, strips_ = 0, strip_ = 0, width_ = 0;
  std::vector<Postings> postings_;
  std::vector<Entry> entries_;
};

// Dot products with a single row, for which packing the columns would be most of the work. It adds
// the same terms in the same order as a strip, so the row has the same bits as in a batch.
template <class T>
class SparseRow {
 public:
  SparseRow(const Table<T>& table, const Table<T>& left, Index row)
      : table_(table), row_(table.width) {
    for (Index k = left.starts[row]; k < left.starts[row + 1]; ++k)
      row_[left.features[k]] = left.values[k];
  }

  void pack(Span columns) { columns_ = columns; }

  template <class Term>
  void sum(const Table<T>&, Span, T* tile) const {
    std::fill_n(tile, kTileColumns, T{});
    for (Index c = 0; c < columns_.size; ++c) {
      T sum = 0;
      for (Index k = table_.starts[columns_.ids[c]], end = table_.starts[columns_.ids[c] + 1];
           k < end; ++k)
        sum = multiply_add(row_[table_.features[k]], table_.values[k], sum);
      tile[c] = sum;
    }
  }

 private:
  Table<T> table_;
  std::vector<T> row_;
  Span columns_{};
};

}  // namespace gramian
