// Runs a kernel's program on each tile of K, and hands the tile on while it is in cache.
#pragma once

#include <cmath>
#include <variant>
#include <vector>

#include "bytes.hpp"
#include "elementary.hpp"
#include "indicators.hpp"
#include "metrics.hpp"
#include "sparse.hpp"

namespace gramian {

// The same order as `Op` in _engine/terms.py, which says what each one computes.
enum class Op {
  kDot,
  kSquaredDifferences,
  kAbsoluteDifferences,
  kChiSquared,
  kMinimum,
  kExpandedDistance,
  kTanimoto,
  kCallback,
  kAffine,
  kAdd,
  kMultiply,
  kDivide,
  kPower,
  kRealPower,
  kSqrt,
  kExp,
  kSin,
  kMatern,
};

// `target`, `first` and `second` name registers, each of which holds a tile.
struct Instruction {
  Op op;
  int table, target, first, second;
  double a, b;
};

// K[rows, columns]. The last instruction's target holds the kernel's values.
template <class T>
struct Request {
  std::vector<Instruction> program;
  std::vector<Table<T>> left, right;
  Span rows, columns;
  std::vector<Matrix<const T>> callbacks;  // the blocks that Python has computed for them
};

// A tile in memory, and where it lies in the request.
template <class T>
struct Tile {
  const T* values;
  Index row, column, height, width;
  const T* operator[](Index r) const { return values + r * kTileColumns; }
};

// Most kernels end in exp(a·(u + ‖x‖² + ‖z‖² − 2xᵀz)), without one of the two parts or with both.
// Those last steps are taken in registers, on the way to whatever reads the tile.
struct Epilogue {
  static constexpr int kNone = -1;
  size_t steps = 0;                // of the program, counted from its end
  int plain, dots = kNone, table;  // the registers of u and xᵀz, and the table of the norms
  double a = 0;

  Epilogue(const std::vector<Instruction>& program, bool is_wanted) : plain(program.back().target) {
    const auto makes = [&](size_t back, Op op, int target) {
      return program.size() > back && program.rbegin()[back].op == op &&
             program.rbegin()[back].target == target;
    };
    if (!is_wanted || !makes(0, Op::kExp, plain)) return;
    steps = 1, plain = program.back().first, a = program.back().a;
    if (makes(1, Op::kExpandedDistance, plain)) {
      steps = 2, plain = kNone;
    } else if (makes(1, Op::kAdd, plain)) {
      const Instruction sum = program.rbegin()[1];
      if (sum.a == 1 && sum.b == 1 && sum.first != sum.second &&
          makes(2, Op::kExpandedDistance, sum.second))
        steps = 3, plain = sum.first;
    }
    if (steps > 1)
      dots = program.rbegin()[steps - 1].first, table = program.rbegin()[steps - 1].table;
  }
};

template <class T>
class Interpreter {
 public:
  explicit Interpreter(const Request<T>& request, bool with_epilogue = true)
      : request_(request), epilogue_(request.program, with_epilogue) {
    int registers = 0;
    for (const Instruction& step : request.program)
      registers = std::max(registers, step.target + 1);
    registers_ = Buffer<T>(registers * kTileRows * kTileColumns);
    std::fill_n(registers_.get(), registers * kTileRows * kTileColumns, T{});
    norms_ = Buffer<T>(request.right.size() * kTileColumns);
    for (size_t t = 0; t < request.right.size(); ++t) panels_.push_back(panels_for(t));
  }

  // Calls `sink(*this)` for each tile, which reads it by `for_each_row` or `finished`.
  template <class Sink>
  void for_each_tile(Range rows, Range columns, Sink sink) {
    for (column_ = columns.begin; column_ < columns.end; column_ += kTileColumns) {
      width_ = std::min(kTileColumns, columns.end - column_);
      pack(request_.columns.part(column_, column_ + width_));
      for (row_ = rows.begin; row_ < rows.end; row_ += kTileRows) {
        rows_ = request_.rows.part(row_, std::min(row_ + kTileRows, rows.end));
        ahead_ = request_.rows.part(row_, rows.end);
        for (size_t s = 0; s + epilogue_.steps < request_.program.size(); ++s)
          run(request_.program[s]);
        sink(*this);
      }
    }
  }

  T* tile(int name) const { return &registers_[name * kTileRows * kTileColumns]; }

  // Whether the values are exponentials, and so never negative.
  bool is_positive() const { return epilogue_.steps; }

  // Where the present tile lies. It has no values.
  Tile<T> place() const { return {nullptr, row_, column_, rows_.size, width_}; }

  // Calls `visit(r, read)` for each row. `read(use)` then calls `use(c, values)` for arrays of
  // vectors that cover the row, of which the last may go on past its end.
  template <class Visit>
  void for_each_row(Visit visit) const {
    if (!epilogue_.steps) return finish_rows<false, true, false>(visit);
    if (epilogue_.dots == Epilogue::kNone) return finish_rows<true, true, false>(visit);
    if (epilogue_.plain == Epilogue::kNone) return finish_rows<true, false, true>(visit);
    finish_rows<true, true, true>(visit);
  }

  // The present tile, finished in place.
  Tile<T> finished() const {
    T* const out = tile(request_.program.back().target);
    if (epilogue_.steps)
      for_each_row([&](Index r, auto read) {
        read([to = out + r * kTileColumns](Index c, auto& values) {
          for (size_t n = 0; n < std::size(values); ++n) store(to + c + n * kLanes<T>, values[n]);
        });
      });
    return {out, row_, column_, rows_.size, width_};
  }

 private:
  static constexpr int kGroup = kMicroTileVectors;
  using Panels = std::variant<DensePanels<T>, SparsePanels<T>, SparseRow<T>, BytePanels<T>,
                              IndicatorPanels<T>>;
  using V = Vec<T>;
  using Group = V[kGroup];

  template <bool Exp, bool Plain, bool Dots, class Visit>
  void finish_rows(Visit visit) const {
    // More vectors at once hide the latency of the exponential, if there are registers for them.
    constexpr int kWide = kVectorBytes == 64 ? 2 * kGroup : kGroup;
    const T rate = T(epilogue_.a * kLog2E);
    const Index height = rows_.size, width = round_up(width_, kColumnUnit<T>);
    const T* const right = Dots ? &norms_[epilogue_.table * kTileColumns] : nullptr;
    for (Index r = 0; r < height; ++r) {
      const T* plain = Plain ? tile(epilogue_.plain) + r * kTileColumns : nullptr;
      const T* dots = Dots ? tile(epilogue_.dots) + r * kTileColumns : nullptr;
      const T left = Dots ? request_.left[epilogue_.table].squared_norms[rows_.ids[r]] : 0;
      const auto finish = [&](Index c, auto& x, auto use) __attribute__((always_inline)) {
        for (Index n = 0, at = c; n < Index(std::size(x)); ++n, at += kLanes<T>) {
          if constexpr (Dots) x[n] = larger(V{}, (left + load(right + at)) - 2 * load(dots + at));
          if constexpr (Plain) x[n] = Dots ? load(plain + at) + x[n] : load(plain + at);
          if constexpr (Exp) x[n] *= rate;
        }
        if constexpr (Exp) exp2<T>(x);
        use(c, x);
      };
      visit(r, [&](auto use) __attribute__((always_inline)) {
        Index c = 0;
        for (V x[kWide]; c + kWide * kLanes<T> <= width; c += kWide * kLanes<T>) finish(c, x, use);
        if (Group x; kWide > kGroup && c + kMicroTileColumns<T> <= width)
          finish(c, x, use), c += kMicroTileColumns<T>;
        if (V x[kGroup / 2]; c < width) finish(c, x, use);
      });
    }
  }

  Panels panels_for(int number) const {
    const Table<T>& table = request_.right[number];
    if (table.unit) return BytePanels<T>(table);
    const auto needs_zeros = [=](const Instruction& step) {
      return step.table == number && Op::kDot < step.op && step.op <= Op::kMinimum;
    };
    const bool dots_only =
        std::none_of(request_.program.begin(), request_.program.end(), needs_zeros);
    if (!table.starts) return DensePanels<T>(table, dots_only);
    if (dots_only && request_.left[number].rows == 1 && !is_very_sparse(table))
      return SparseRow<T>(table, request_.left[number], 0);
    if (dots_only && table.indicators && request_.left[number].indicators)
      return IndicatorPanels<T>(table);
    return SparsePanels<T>(table, dots_only);
  }

  void pack(Span columns) {
    for (size_t t = 0; t < panels_.size(); ++t) {
      std::visit([&](auto& panels) { panels.pack(columns); }, panels_[t]);
      for (Index c = 0; c < kTileColumns; ++c)
        norms_[t * kTileColumns + c] = request_.right[t].squared_norms[columns[c]];
    }
  }

  void run(const Instruction& step) {
    const T a = T(step.a), b = T(step.b);
    switch (step.op) {
      case Op::kDot: return metric<Product<T>>(step);
      case Op::kSquaredDifferences: return metric<SquaredDifference<T>>(step);
      case Op::kAbsoluteDifferences: return metric<AbsoluteDifference<T>>(step);
      case Op::kChiSquared: return metric<ChiSquared<T>>(step);
      case Op::kMinimum: return metric<Minimum<T>>(step);
      case Op::kExpandedDistance:
        return with_norms(step, [](V dot, V norms) { return larger(V{}, norms - 2 * dot); });
      case Op::kTanimoto:
        return with_norms(
            step, [](V dot, V norms) { return norms == 0 ? splat<T>(1) : dot / (norms - dot); });
      case Op::kAffine: return map(step, [=](V x, V) { return a * x + b; });
      case Op::kExp: return exp(step);
      case Op::kMatern: return matern(step);
      case Op::kPower: return power(step);
      case Op::kCallback: return copy_callback(step);
      // A sparse metric may be a rounding below zero.
      case Op::kSqrt: return map(step, [](V x, V) { return square_root<T>(larger(V{}, x)); });
      case Op::kRealPower: return real_power(step);
      case Op::kSin: return sine(step);
      case Op::kAdd: return map(step, [=](V x, V y) { return a * x + b * y; });
      case Op::kMultiply: return map(step, [](V x, V y) { return x * y; });
      case Op::kDivide: return map(step, [=](V x, V y) { return y == 0 ? splat(a) : x / y; });
    }
  }

  template <class Term>
  void metric(const Instruction& step) {
    const Table<T>& left = request_.left[step.table];
    std::visit([&](auto& panels) { panels.template sum<Term>(left, ahead_, tile(step.target)); },
               panels_[step.table]);
  }

  // Calls f on a few vectors of each operand at a time. It leaves its results in the first.
  template <class Function>
  void map_groups(const Instruction& step, Function f) {
    const T *first = tile(step.first), *second = tile(step.second);
    T* target = tile(step.target);
    const Index height = rows_.size, width = width_;
    for (Index r = 0; r < height; ++r)
      for (Index at = r * kTileColumns; at < r * kTileColumns + width; at += kGroup * kLanes<T>) {
        V x[kGroup], y[kGroup];
        for (int n = 0; n < kGroup; ++n) {
          x[n] = load(first + at + n * kLanes<T>);
          y[n] = load(second + at + n * kLanes<T>);
        }
        f(x, y);
        for (int n = 0; n < kGroup; ++n) store(target + at + n * kLanes<T>, x[n]);
      }
  }

  template <class Function>
  void map(const Instruction& step, Function f) {
    map_groups(step, [f](Group& x, Group& y) {
      for (int n = 0; n < kGroup; ++n) x[n] = f(x[n], y[n]);
    });
  }

  void exp(const Instruction& step) {
    map_groups(step, [rate = T(step.a * kLog2E)](Group& x, Group&) {
      for (V& v : x) v *= rate;
      exp2<T>(x);
    });
  }

  void matern(const Instruction& step) {
    map_groups(step, [a = T(step.a), b = T(step.b)](Group& x, Group& s) {
      for (int n = 0; n < kGroup; ++n) s[n] = square_root<T>(a * x[n]), x[n] = T(-kLog2E) * s[n];
      exp2<T>(x);
      for (int n = 0; n < kGroup; ++n) x[n] = x[n] == 0 ? V{} : x[n] * (s[n] * (b * s[n] + 1) + 1);
    });
  }

  void power(const Instruction& step) {
    map_groups(step, [degree = Index(step.a)](Group& x, Group& base) {
      for (V& v : x) v = splat<T>(1);
      for (Index exponent = degree; exponent > 0; exponent /= 2)
        for (int n = 0; n < kGroup; ++n) {
          if (exponent % 2) x[n] *= base[n];
          if (exponent > 1) base[n] *= base[n];
        }
    });
  }

  void real_power(const Instruction& step) {
    map_groups(step, [exponent = T(step.a)](Group& x, Group&) {
      for (V& v : x) v = exponent * log2<T>(larger(V{}, v));
      exp2<T>(x);
    });
  }

  void sine(const Instruction& step) {
    map(step, [a = T(step.a / kPi), b = T(step.b / kPi)](V x, V) { return sin_pi<T>(a * x + b); });
  }

  void copy_callback(const Instruction& step) {
    for (Index r = 0; r < rows_.size; ++r) {
      T* target = tile(step.target) + r * kTileColumns;
      std::copy_n(request_.callbacks[step.table][row_ + r] + column_, width_, target);
      std::fill(target + width_, target + kTileColumns, T{});
    }
  }

  // Calls f with xᵀz and ‖x‖² + ‖z‖².
  template <class Function>
  void with_norms(const Instruction& step, Function f) {
    const T *dots = tile(step.first), *right = &norms_[step.table * kTileColumns];
    T* target = tile(step.target);
    const Index height = rows_.size, width = width_;
    for (Index r = 0; r < height; ++r) {
      const T left = request_.left[step.table].squared_norms[rows_[r]];
      for (Index first = 0; first < width; first += kGroup * kLanes<T>)
        for (int n = 0; n < kGroup; ++n) {
          const Index c = first + n * kLanes<T>, at = r * kTileColumns + c;
          store(target + at, f(load(dots + at), left + load(right + c)));
        }
    }
  }

  const Request<T>& request_;
  const Epilogue epilogue_;
  std::vector<Panels> panels_;
  Buffer<T> registers_, norms_;
  // The present tile's rows, and those with all that follow them.
  Span rows_{}, ahead_{};
  Index row_ = 0, column_ = 0, width_ = 0;
};

}  // namespace gramian
