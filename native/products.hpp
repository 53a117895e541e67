// What is done with the tiles of K: they are stored, or summed with weights.
// A null crew leaves all the work to the calling thread. No result depends on how it is shared.
#pragma once

#include "crew.hpp"
#include "tiles.hpp"

namespace gramian {

// Packing a tile's columns costs as much as about 60 of its rows.
constexpr Index kRowsWorthPacking = 1500;

// Calls `visit(interpreter, rows)` for runs of rows that cover the request.
template <class T, class Visit>
void share_rows(const Request<T>& request, Crew* crew, Visit visit) {
  const Runs runs(request.rows.size, kRowsWorthPacking, kTileRows, crew);
  share(crew, runs.size(), [&](Parts& parts) {
    Interpreter<T> interpreter(request);
    for (Index run; parts.take(run);) visit(interpreter, runs[run]);
  });
}

template <class T>
void copy_tile(const Tile<T>& tile, Matrix<T> out) {
  for (Index r = 0; r < tile.height; ++r)
    std::copy_n(tile[r], tile.width, out[tile.row + r] + tile.column);
}

// Writes the tile's column c into the row that `line_of(c)` points to.
template <class T, class LineOf>
void transpose_tile(const Tile<T>& tile, LineOf line_of) {
  constexpr Index side = 16 / sizeof(T), line = 64 / sizeof(T);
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
      transpose_square(tile[r] + c, kTileColumns, lines, r);
    for (; r < tile.height; ++r)
      for (Index n = 0; n < width; ++n) lines[n][r] = tile[r][c + n];
  }
}

// out[r][c] = transposed[slots[c]][r] = K[r, c], for whichever of the two is given.
template <class T>
void store_tiles(const Request<T>& request, Matrix<T> out, Matrix<T> transposed, const Index* slots,
                 Crew* crew) {
  share_rows(request, crew, [&](Interpreter<T>& interpreter, Range rows) {
    interpreter.for_each_tile(rows, {0, request.columns.size}, [&](const Tile<T>& tile) {
      if (out.data) copy_tile(tile, out);
      if (transposed.data) transpose_tile(tile, [&](Index c) { return transposed[slots[c]]; });
    });
  });
}

// Fills these columns of a symmetric matrix, down to the diagonal or to `height`, and their mirror.
template <class T>
void store_mirrored(const Request<T>& request, Matrix<T> out, Range columns, Index height,
                    Crew* crew) {
  const Index strips = (columns.end - columns.begin + kTileColumns - 1) / kTileColumns;
  share(crew, strips, [&](Parts& parts) {
    Interpreter<T> interpreter(request);
    for (Index part; parts.take(part);) {
      // The tallest strips go first, so that the threads end together.
      const Index begin = columns.begin + (strips - 1 - part) * kTileColumns;
      const Index end = std::min(begin + kTileColumns, columns.end);
      interpreter.for_each_tile({0, std::min(end, height)}, {begin, end}, [&](const Tile<T>& tile) {
        copy_tile(tile, out);
        transpose_tile(tile, [&](Index c) { return out[c]; });
      });
    }
  });
}

// Sums to be taken with each of `outputs` rows of weights.
struct Weighing {
  Matrix<const double> weights;
  Matrix<double> sums;
  Index outputs;
};

// sums[r][t] += sum over c of K[r, c] * weights[t][c]. Short sums are in T, and long ones in
// float64. A row's result depends on no other row.
template <class T>
class RowSums {
 public:
  explicit RowSums(const Weighing& weighing) : w_(weighing), padded_(w_.outputs * kTileColumns) {}

  void operator()(const Tile<T>& tile) {
    tile.width < kNarrow&& w_.outputs >= kMany ? across_outputs(tile) : across_columns(tile);
    column_ = tile.column;
  }

 private:
  // With many classes of a few centres each, vectors of columns would be mostly padding.
  static constexpr Index kNarrow = 32, kMany = 16;

  void across_columns(const Tile<T>& tile) {
    for (Index t = 0; t < w_.outputs && tile.column != column_; ++t) {
      T* end = std::copy_n(w_.weights[t] + tile.column, tile.width, &padded_[t * kTileColumns]);
      std::fill_n(end, kTileColumns - tile.width, T{});
    }
    for (Index t = 0; t < w_.outputs; ++t)
      for (Index r = 0; r < tile.height; ++r) {
        const T* weights = &padded_[t * kTileColumns];
        Vec<T> parts[kPatchVectors] = {};
        for (Index c = 0; c < tile.width; c += kPatchColumns<T>)
          for (int n = 0; n < kPatchVectors; ++n)
            parts[n] += load(tile[r] + c + n * kLanes<T>) * load(weights + c + n * kLanes<T>);
        w_.sums[tile.row + r][t] += total<T>((parts[0] + parts[1]) + (parts[2] + parts[3]));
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

  const Weighing w_;
  Buffer<T> padded_;
  Index column_ = -1;
};

// sums[t][c] += sum over r of weights[t][r] * K[r, c].
template <class T>
void add_column_sums(const Tile<T>& tile, const Weighing& w) {
  for (Index t = 0; t < w.outputs; ++t) {
    T weights[kTileRows], sums[kTileColumns];
    std::copy_n(w.weights[t] + tile.row, tile.height, weights);
    for (Index c = 0; c < tile.width; c += kPatchColumns<T>) {
      Vec<T> parts[kPatchVectors] = {};
      for (Index r = 0; r < tile.height; ++r)
        for (int n = 0; n < kPatchVectors; ++n)
          parts[n] += weights[r] * load(tile[r] + c + n * kLanes<T>);
      for (int n = 0; n < kPatchVectors; ++n) store(sums + c + n * kLanes<T>, parts[n]);
    }
    double* out = w.sums[t] + tile.column;
    for (Index c = 0, width = tile.width; c < width; ++c) out[c] += sums[c];
  }
}

template <class T>
void sum_tiles(const Request<T>& request, const Weighing& weighing, Crew* crew) {
  share_rows(request, crew, [&](Interpreter<T>& interpreter, Range rows) {
    interpreter.for_each_tile(rows, {0, request.columns.size}, RowSums<T>(weighing));
  });
}

// As sum_tiles, but the rows between two edges meet only the columns between the same two.
template <class T>
void sum_pieces(const Request<T>& request, const Weighing& weighing, Span down, Span across,
                Crew* crew) {
  share(crew, down.size - 1, [&](Parts& parts) {
    Interpreter<T> interpreter(request);
    for (Index p; parts.take(p);)
      if (down[p] < down[p + 1])
        interpreter.for_each_tile({down[p], down[p + 1]}, {across[p], across[p + 1]},
                                  RowSums<T>(weighing));
  });
}

template <class T>
void sum_tiles_both_ways(const Request<T>& request, const Weighing& forward, const Weighing& back) {
  RowSums<T> add_row_sums(forward);
  Interpreter<T>(request).for_each_tile({0, request.rows.size}, {0, request.columns.size},
                                        [&](const Tile<T>& tile) {
                                          add_row_sums(tile);
                                          add_column_sums(tile, back);
                                        });
}

// sums[i] += sum over r of weights[r] * stored[rows[r]][i], four rows to each pass over the sums.
template <class T>
void sum_rows(Matrix<const T> stored, Span rows, const double* weights, Index n, double* sums,
              Crew* crew) {
  const Runs runs(n, n, 64, crew);
  share(crew, runs.size(), [&](Parts& parts) {
    double* __restrict out = sums;
    for (Index run; parts.take(run);)
      for (Index r = 0; r < rows.size; r += 4) {
        const T *a = stored[rows[r]], *b = stored[rows[r + 1]], *c = stored[rows[r + 2]],
                *d = stored[rows[r + 3]];
        double w[4] = {};
        std::copy_n(weights + r, std::min<Index>(4, rows.size - r), w);
        for (auto [i, end] = runs[run]; i < end; ++i)
          out[i] += (w[0] * a[i] + w[1] * b[i]) + (w[2] * c[i] + w[3] * d[i]);
      }
  });
}

}  // namespace gramian
