// Dot products of sparse points whose values are all one, such as one-hot codes or fingerprints.
//
// Such a product counts the features that two points share. A count fits a byte, so one addition
// serves four times as many columns as in float32.
#pragma once

#include "metrics.hpp"

namespace gramian {

template <class T>
class IndicatorPanels {
 public:
  explicit IndicatorPanels(const Table<T>& table)
      : table_(table), strips_(table.width * kStripWords) {
    std::fill_n(strips_.get(), table.width * kStripWords, 0);
  }

  void pack(Span columns) {
    toggle({columns_, width_});
    toggle(columns);
    std::copy_n(columns.ids, width_ = columns.size, columns_);
  }

  template <class Term>
  void sum(const Table<T>& left, Span rows, T* tile) const {
    rows.size = std::min(rows.size, kTileRows);
    width_ > kTileColumns / 2 ? count<kTileColumns>(left, rows, tile)
                              : count<kTileColumns / 2>(left, rows, tile);
  }

 private:
  // Each feature has a strip, with a byte for every column.
  static constexpr Index kStripWords = kTileColumns / 4, kWords = kLanes<uint32_t>;
  using Values = typename VectorOf<T, kWords * sizeof(T)>::type;

  template <Index Width>
  void count(const Table<T>& left, Span rows, T* tile) const {
    constexpr Index vectors = Width / 4 / kWords;
    const uint32_t* const strips = strips_.get();
    for (Index r = 0; r < rows.size; ++r, tile += kTileColumns) {
      Vec<uint32_t> counts[vectors] = {};
      for (Index k = left.starts[rows.ids[r]], end = left.starts[rows.ids[r] + 1]; k < end; ++k)
        for (Index n = 0; n < vectors; ++n)
          counts[n] += load(strips + left.features[k] * kStripWords + n * kWords);
      for (Index c = 0; c < Width; c += kWords) {
        const auto count = Vec<int32_t>(counts[c / kWords / 4] >> (c / kWords % 4 * 8) & 255);
        const auto values = __builtin_convertvector(count, Values);
        std::memcpy(tile + c, &values, sizeof values);
      }
    }
  }

  // Adjacent columns lie in adjacent words, so that a shift and a mask unpack a vector of them.
  void toggle(Span columns) {
    for (Index c = 0; c < columns.size; ++c) {
      uint32_t* word = &strips_[c / kWords / 4 * kWords + c % kWords];
      for (Index k = table_.starts[columns[c]]; k < table_.starts[columns[c] + 1]; ++k)
        word[table_.features[k] * kStripWords] ^= 1u << (c / kWords % 4 * 8);
    }
  }

  Table<T> table_;
  Buffer<uint32_t> strips_;
  // The points that are in the strips.
  Index columns_[kTileColumns] = {}, width_ = 0;
};

}  // namespace gramian
