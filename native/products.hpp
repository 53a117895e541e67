// What is done with the tiles of K: they are stored, or summed with weights.
// A null team leaves all the work to the calling thread. No result depends on how it is shared.
#pragma once

#include "rounding.hpp"
#include "team.hpp"

namespace gramian {

// Packing a tile's columns costs as much as about 60 of its rows.
constexpr Index kRowsWorthPacking = 1500;

// Calls `visit(interpreter, rows)` for runs of rows that cover the request.
template <class T, class Visit>
void share_rows(const Request<T>& request, Team* team, Visit visit) {
  const Runs runs(request.rows.size, kRowsWorthPacking, kTileRows, team);
  share(team, runs.size(), [&](Parts& parts) {
    Interpreter<T> interpreter(request);
    for (Index run; parts.take(run);) visit(interpreter, runs[run]);
  });
}

template <class T>
void copy_tile(const Tile<T>& tile, Matrix<T> out) {
  for (Index r = 0; r < tile.height; ++r) {
    T* const to = out[tile.row + r] + tile.column;
    if (tile.width < kTileColumns)
      std::copy_n(tile[r], tile.width, to);
    else
      for (Index c = 0; c < kTileColumns; c += kLanes<T>) store(to + c, load(tile[r] + c));
  }
}

// Writes the tile's column c into the row that `line_of(c)` points to.
template <class T, class LineOf>
void transpose_tile(const Tile<T>& tile, LineOf line_of) {
  constexpr Index side = 16 / sizeof(T), line = kCacheLine<T>;
  for (Index c = 0; c < tile.width; c += side) {
    const Index width = std::min(side, tile.width - c);
    T* lines[side];
    for (Index n = 0; n < width; ++n) {
      lines[n] = line_of(tile.column + c + n) + tile.row;
      // Too many lines are written at once for the processor to foresee.
      for (Index r = 0; r < kTileRows; r += line)
        __builtin_prefetch(lines[n] + tile.height + r + line, 1);
    }
    Index r = 0;
    for (; width == side && r + side <= tile.height; r += side)
      transpose_square(Matrix<const T>{tile[r], kTileColumns}, c, lines, r);
    for (; r < tile.height; ++r)
      for (Index n = 0; n < width; ++n) lines[n][r] = tile[r][c + n];
  }
}

// out[r][c] = transposed[slots[c]][r] = K[r, c], for whichever of the two is given.
template <class T>
void store_tiles(const Request<T>& request, Matrix<T> out, Matrix<T> transposed, const Index* slots,
                 Team* team) {
  share_rows(request, team, [&](Interpreter<T>& interpreter, Range rows) {
    interpreter.for_each_tile(rows, {0, request.columns.size}, [&](const Interpreter<T>& source) {
      const Tile<T> tile = source.finished();
      if (out.data) copy_tile(tile, out);
      if (transposed.data) transpose_tile(tile, [&](Index c) { return transposed[slots[c]]; });
    });
  });
}

// out[c][r] = out[r][c] for the rows above `height`. A cache line of columns at a time writes few
// enough rows for the processor to foresee.
template <class T>
void mirror(Matrix<T> out, Index height, Range columns) {
  constexpr Index side = 16 / sizeof(T);
  for (Index first = columns.begin; first < columns.end; first += kCacheLine<T>) {
    const Index end = std::min(first + kCacheLine<T>, columns.end);
    T* rows[kCacheLine<T>];
    for (Index c = first; c < end; ++c) rows[c - first] = out[c];
    Index r = 0;
    for (; end - first == kCacheLine<T> && r + kCacheLine<T> <= height; r += kCacheLine<T>)
      for (Index c = 0; c < kCacheLine<T>; c += side)
        for (Index at = r; at < r + kCacheLine<T>; at += side)
          transpose_square(Matrix<T>{out[at], out.stride}, first + c, rows + c, at);
    for (; r < height; ++r)
      for (Index c = first; c < end; ++c) rows[c - first][r] = out[r][c];
  }
}

// Fills these columns of a symmetric matrix, down to the diagonal or to `height`, and their mirror.
template <class T>
void store_mirrored(const Request<T>& request, Matrix<T> out, Range columns, Index height,
                    Team* team) {
  const Index strips = (columns.end - columns.begin + kTileColumns - 1) / kTileColumns;
  share(team, strips, [&](Parts& parts) {
    Interpreter<T> interpreter(request);
    for (Index part; parts.take(part);) {
      // The tallest strips go first, so that the threads end together.
      const Index begin = columns.begin + (strips - 1 - part) * kTileColumns;
      const Index end = std::min(begin + kTileColumns, columns.end);
      const Range rows{0, std::min(end, height)};
      interpreter.for_each_tile(rows, {begin, end}, [&](const Interpreter<T>& source) {
        const Tile<T> tile = source.finished();
        for (Index r = tile.row + kTileRows; r < std::min(tile.row + 2 * kTileRows, rows.end); ++r)
          for (Index c = begin; c < end; c += kCacheLine<T>) __builtin_prefetch(out[r] + c, 1);
        copy_tile(tile, out);
      });
      mirror(out, std::min(begin, height), {begin, end});
    }
  });
}

// Sums to be taken with each of `outputs` rows of weights.
struct WeightedSum {
  Matrix<const double> weights;
  Matrix<double> sums;
  Index outputs;
};

// sums[r][t] += sum over c of K[r, c] * weights[t][c]. Short sums are in T, and long ones in
// float64. A row's result depends on no other row.
template <class T>
class RowSums {
 public:
  // With `sizes`, also magnitudes[r] += sum over c of |K[r, c]| * sizes[c].
  explicit RowSums(const WeightedSum& weighted_sum, const double* sizes = nullptr,
                   double* magnitudes = nullptr)
      : w_(weighted_sum),
        padded_(w_.outputs * kTileColumns),
        sizes_(sizes),
        magnitudes_(magnitudes) {}

  // The error of a sum over this many columns, relative to its magnitude. The weights are rounded
  // twice: by whoever formed them, and to T.
  static double error(Index outputs, Index columns) {
    const Index in_tile = outputs >= kMany ? kNarrow : kTileColumns / kLanes<T> / 2 + 5;
    return (in_tile + 3) * kRoundoff<T> + (columns / kTileColumns + 8) * kRoundoff<double>;
  }

  void operator()(const Interpreter<T>& source) {
    if (w_.outputs > 1) return add(source.finished());
    const Tile<T> place = source.place();
    if (std::exchange(column_, place.column) != place.column) {
      pad(w_.weights[0], place, padded_.get());
      if (sizes_) pad(sizes_, place, padded_sizes_);
    }
    if (!sizes_) return add_single<false, false>(source);
    source.is_positive() ? add_single<true, false>(source) : add_single<true, true>(source);
  }

  void add(const Tile<T>& tile) {
    tile.width < kNarrow&& w_.outputs >= kMany ? across_outputs(tile) : across_columns(tile);
    if (sizes_) add_magnitudes(tile);
    column_ = tile.column;
  }

 private:
  // With many classes of a few centers each, vectors of columns would be mostly padding.
  static constexpr Index kNarrow = 32, kMany = 16;

  static void pad(const double* weights, const Tile<T>& tile, T* out) {
    std::fill(std::copy_n(weights + tile.column, tile.width, out), out + kTileColumns, T{});
  }

  // With one output, the values never leave the registers.
  template <bool Magnitudes, bool Signed>
  void add_single(const Interpreter<T>& source) {
    const Index first = source.place().row;
    const T *const weights = padded_.get(), *const sizes = padded_sizes_;
    source.for_each_row([&](Index r, auto read) __attribute__((always_inline)) {
      Vec<T> sums[2] = {}, magnitudes[2] = {};
      read([&](Index c, auto& values) __attribute__((always_inline)) {
        for (Index n = 0; n < Index(std::size(values)); ++n, c += kLanes<T>) {
          sums[n % 2] += values[n] * load(weights + c);
          if constexpr (Magnitudes)
            magnitudes[n % 2] += (Signed ? absolute<T>(values[n]) : values[n]) * load(sizes + c);
        }
      });
      w_.sums[first + r][0] += sum_of_lanes<T>(sums[0] + sums[1]);
      if constexpr (Magnitudes)
        magnitudes_[first + r] += sum_of_lanes<T>(magnitudes[0] + magnitudes[1]);
    });
  }

  void across_columns(const Tile<T>& tile) {
    for (Index t = 0; t < w_.outputs && tile.column != column_; ++t)
      pad(w_.weights[t], tile, &padded_[t * kTileColumns]);
    for (Index t = 0; t < w_.outputs; ++t)
      for (Index r = 0; r < tile.height; ++r) {
        const T* weights = &padded_[t * kTileColumns];
        Vec<T> parts[2] = {};
        for (Index c = 0; c < tile.width; c += kColumnUnit<T>)
          for (Index n = 0, at = c; n < 2; ++n, at += kLanes<T>)
            parts[n] += load(tile[r] + at) * load(weights + at);
        w_.sums[tile.row + r][t] += sum_of_lanes<T>(parts[0] + parts[1]);
      }
  }

  void add_magnitudes(const Tile<T>& tile) {
    if (tile.column != column_) pad(sizes_, tile, padded_sizes_);
    for (Index r = 0; r < tile.height; ++r) {
      Vec<T> parts[2] = {};
      for (Index c = 0; c < tile.width; c += 2 * kLanes<T>)
        for (Index n = 0, at = c; n < 2; ++n, at += kLanes<T>)
          parts[n] += absolute<T>(load(tile[r] + at)) * load(padded_sizes_ + at);
      magnitudes_[tile.row + r] += sum_of_lanes<T>(parts[0] + parts[1]);
    }
  }

  void across_outputs(const Tile<T>& tile) {
    const Index outputs = w_.outputs, stride = round_up(outputs, kLanes<T>);
    T *const weights = padded_.get(), *const sums = weights + tile.width * stride;
    for (Index t = 0; t < stride && tile.column != column_; ++t)
      for (Index c = 0; c < tile.width; ++c)
        weights[c * stride + t] = t < outputs ? T(w_.weights[t][tile.column + c]) : 0;
    for (Index r = 0; r < tile.height; ++r) {
      for (Index t = 0; t < stride; t += kLanes<T>) {
        Vec<T> part = {};
        for (Index c = 0; c < tile.width; ++c) part += tile[r][c] * load(weights + c * stride + t);
        store(sums + t, part);
      }
      double* out = w_.sums[tile.row + r];
      for (Index t = 0; t < outputs; ++t) out[t] += sums[t];
    }
  }

  const WeightedSum w_;
  Buffer<T> padded_;
  const double* sizes_;
  double* magnitudes_;
  alignas(64) T padded_sizes_[kTileColumns];
  Index column_ = -1;
};

// sums[t][c] += sum over r of weights[t][r] * K[r, c].
template <class T>
void add_column_sums(const Tile<T>& tile, const WeightedSum& w) {
  for (Index t = 0; t < w.outputs; ++t) {
    T weights[kTileRows], sums[kTileColumns];
    std::copy_n(w.weights[t] + tile.row, tile.height, weights);
    for (Index c = 0; c < tile.width; c += kMicroTileColumns<T>) {
      Vec<T> parts[kMicroTileVectors] = {};
      for (Index r = 0; r < tile.height; ++r)
        for (int n = 0; n < kMicroTileVectors; ++n)
          parts[n] += weights[r] * load(tile[r] + c + n * kLanes<T>);
      for (int n = 0; n < kMicroTileVectors; ++n) store(sums + c + n * kLanes<T>, parts[n]);
    }
    double* out = w.sums[t] + tile.column;
    for (Index c = 0, width = tile.width; c < width; ++c) out[c] += sums[c];
  }
}

// A product adds to `errors`, if given, a bound on each row's error in any output. That is quicker
// where the bounds on the values of each left point are known.
struct RowBounds {
  double* errors;
  const double *relative, *absolute;
};

template <class T>
class BoundedSums {
 public:
  BoundedSums(const Request<T>& request, const WeightedSum& weighted_sum, RowBounds bounds)
      : request_(request), w_(weighted_sum), bounds_(bounds) {
    if (!bounds.errors) return;
    sizes_.resize(request.columns.size), magnitudes_.resize(request.rows.size);
    for (Index t = 0; t < w_.outputs; ++t)
      for (Index c = 0; c < request.columns.size; ++c)
        sizes_[c] = std::max(sizes_[c], std::abs(w_.weights[t][c]));
    // A weight that underflows in T errs by no more than one of this size would by rounding.
    for (double& size : sizes_) size += (size > 0) * std::numeric_limits<T>::min();
  }

  void add(Interpreter<T>& interpreter, Range rows, Range columns) {
    if (!bounds_.errors) return interpreter.for_each_tile(rows, columns, RowSums<T>(w_));
    interpreter.for_each_tile(rows, columns, RowSums<T>(w_, sizes_.data(), magnitudes_.data()));
    // Counted so that the bound does not depend on how a caller cuts the columns.
    const bool is_whole = bounds_.relative && !request_.right.empty();
    const Index terms = is_whole ? request_.right[0].rows : request_.columns.size;
    const double summation = RowSums<T>::error(w_.outputs, terms);
    if (!bounds_.relative)
      return SumErrors<T>(request_, columns, sizes_.data(), summation)
          .add(rows, magnitudes_.data(), bounds_.errors);
    double norm = 0;
    for (Index c = columns.begin; c < columns.end; ++c) norm += sizes_[c];
    for (Index r = rows.begin; r < rows.end && norm; ++r) {
      const Index id = request_.rows.ids[r];
      const double bound =
          (bounds_.relative[id] + summation) * magnitudes_[r] + bounds_.absolute[id] * norm;
      bounds_.errors[r] += smaller(bound, kInfinity<double>);
    }
  }

 private:
  const Request<T>& request_;
  const WeightedSum w_;
  const RowBounds bounds_;
  std::vector<double> sizes_, magnitudes_;
};

template <class T>
void sum_tiles(const Request<T>& request, const WeightedSum& weighted_sum, RowBounds bounds,
               Team* team) {
  BoundedSums<T> sums(request, weighted_sum, bounds);
  share_rows(request, team, [&](Interpreter<T>& interpreter, Range rows) {
    sums.add(interpreter, rows, {0, request.columns.size});
  });
}

// As sum_tiles, but the rows between two offsets meet only the columns between the same two.
template <class T>
void sum_pieces(const Request<T>& request, const WeightedSum& weighted_sum, RowBounds bounds,
                Span down, Span across, Team* team) {
  BoundedSums<T> sums(request, weighted_sum, bounds);
  share(team, down.size - 1, [&](Parts& parts) {
    Interpreter<T> interpreter(request);
    for (Index p; parts.take(p);)
      if (down[p] < down[p + 1])
        sums.add(interpreter, {down[p], down[p + 1]}, {across[p], across[p + 1]});
  });
}

template <class T>
void sum_tiles_both_ways(const Request<T>& request, const WeightedSum& forward,
                         const WeightedSum& back) {
  RowSums<T> add_row_sums(forward);
  Interpreter<T>(request).for_each_tile({0, request.rows.size}, {0, request.columns.size},
                                        [&](const Interpreter<T>& source) {
                                          const Tile<T> tile = source.finished();
                                          add_row_sums.add(tile);
                                          add_column_sums(tile, back);
                                        });
}

}  // namespace gramian
