// Whole rounds of the decomposition method, on a native Gram.
//
// SMO is serial. So where it takes long, a step's update of the gradient is put off, and runs on
// the other threads during the next round's SMO. That round's working set is then chosen by a
// gradient that is one step old, but its own entries are brought up to date before it is solved.
// The rounds are the same for any number of threads.
#pragma once

#include <chrono>

#include "gram.hpp"
#include "working_set.hpp"

namespace gramian {

// `Budget` in Python.
struct Budget {
  Index rounds;
  double kernel_values;
  Index max_active;
  double seconds;
};

// Rows start on cache lines, and a power of two would put a whole column in one set of the cache.
constexpr Index block_stride(Index size) { return size / 32 * 32 + 48; }

template <class T>
class Rounds {
 public:
  // `memory` has room for the largest block.
  Rounds(WorkingSet& set, const Gram<T>& gram, T* memory, Team* team)
      : set_(set),
        p_(set.problem()),
        gram_(gram),
        memory_(memory),
        team_(team),
        all_rows_(gram.points().size),
        sums_(all_rows_.size()),
        errors_(all_rows_.size()) {
    std::iota(all_rows_.begin(), all_rows_.end(), 0);
  }

  // Returns how many rounds moved a variable.
  Index run(const Goal& goal, Budget budget, Stats& stats) {
    const Index newton_steps = stats.newton_steps;
    const auto start = std::chrono::steady_clock::now();
    Index rounds = 0;
    const auto may_go_on = [&] {
      const std::chrono::duration<double> spent = std::chrono::steady_clock::now() - start;
      return rounds < budget.rounds && budget.kernel_values > 0 && spent.count() < budget.seconds &&
             stats.steps < goal.max_steps && stats.newton_steps == newton_steps &&
             !(stats.status & (kStalled | kUnbounded));
    };
    do {
      const bool was_fresh = !is_stale_;
      const Index steps = stats.steps;
      if (choose(goal.tol, rounds ? budget.max_active : -1) && solve(goal, stats)) {
        ++rounds, budget.kernel_values -= double(columns_.size()) * all_rows_.size();
        if (stats.steps - steps < kStepsToOverlap) refresh_gradient();
      } else if (was_fresh) {
        break;
      } else {
        refresh_gradient();
      }
    } while (may_go_on());
    refresh_gradient();
    return rounds;
  }

 private:
  // Fewer steps take too little time to be worth an older gradient.
  static constexpr Index kStepsToOverlap = 500;

  static Span span(const std::vector<Index>& ids) { return {ids.data(), Index(ids.size())}; }

  void take_points(const std::vector<Index>& rows, std::vector<Index>& points) const {
    points.resize(rows.size());
    for (size_t r = 0; r < rows.size(); ++r) points[r] = gram_.points().ids[rows[r]];
  }

  // Whether another round is due.
  bool choose(double tol, Index max_active) {
    // The last set's own solve has given the entries of the gradient that changed most.
    if (is_stale_) set_.swap_gradients();
    const bool is_due =
        max_violation(p_) > tol && (max_active < 0 || count_active(p_) > max_active);
    if (const Index row = is_due ? set_.begin() : -1; row >= 0) {
      const double one = 1;
      gram_.multiply(
          {span(all_rows_), gram_.points().part(row, row + 1), &one, sums_.get(), errors_.get()},
          team_);
    }
    if (is_due) set_.choose(sums_.get());
    if (is_stale_) set_.swap_gradients();
    return is_due;
  }

  // Whether a variable moved.
  bool solve(const Goal& goal, Stats& stats) {
    const std::vector<Index>& rows = set_.take();
    take_points(rows, points_);
    const Index size = rows.size();
    const Matrix<T> block{memory_, block_stride(size)};
    if (is_stale_) {
      split_rows(rows);
      multiply(inside_);
      set_.subtract_from_part(sums_.get());
    }
    gram_.block(span(points_), block, team_);
    for (Index r = 0; r < size; ++r) std::fill(block[r] + size, block[r + 1], T{});
    const auto smo = [&] { set_.solve<T>({block.data, block.stride}, goal, stats); };
    if (is_stale_) {
      multiply(outside_, smo);
      subtract_product(p_, sums_.get(), errors_.get());
    } else {
      smo();
    }
    if (!(is_stale_ = set_.find_step())) return false;
    take_points(set_.columns(), columns_);
    set_.move();
    return true;
  }

  void refresh_gradient() {
    if (!std::exchange(is_stale_, false)) return;
    multiply(all_rows_);
    subtract_product(p_, sums_.get(), errors_.get());
  }

  // The last step's product, on these rows.
  void multiply(const std::vector<Index>& rows, const Team::SerialTask& serial = {}) {
    const double* weights = set_.weights().data();
    gram_.multiply({span(rows), span(columns_), weights, sums_.get(), errors_.get()}, team_,
                   serial);
  }

  void split_rows(const std::vector<Index>& chosen) {
    std::vector<uint8_t> is_chosen(all_rows_.size());
    for (Index row : chosen) is_chosen[row] = true;
    inside_.resize(chosen.size() + 1), outside_.resize(all_rows_.size());
    size_t in = 0, out = 0;
    for (Index row : all_rows_)
      inside_[in] = outside_[out] = row, in += is_chosen[row], out += !is_chosen[row];
    inside_.resize(in), outside_.resize(out);
  }

  WorkingSet& set_;
  const Problem& p_;
  const Gram<T>& gram_;
  T* const memory_;
  Team* const team_;
  // Whether the gradient lacks the last step, whose points are `columns_`.
  bool is_stale_ = false;
  std::vector<Index> all_rows_, inside_, outside_, points_, columns_;
  Buffer<double> sums_, errors_;
};

}  // namespace gramian
