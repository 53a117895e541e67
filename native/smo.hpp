// Sequential minimal optimisation on a stored block of K, with second-order working set selection
// (Fan, Chen & Lin, JMLR 6, 2005). It keeps its own copy of the gradient, in the block's precision.
#pragma once

#include <algorithm>
#include <cmath>
#include <vector>

#include "kkt.hpp"

namespace gramian {

// What a solve found out. The same bits as `Status` in _solvers/qp/blocks.py.
enum Status : Index { kNegativeCurvature = 1, kUnbounded = 2, kStalled = 4, kUnfinished = 8 };

// The stretches of variables whose rows of K are consecutive, or none if there are over `most`.
inline void find_runs(const Index* rows, Index size, size_t most, std::vector<Range>& runs) {
  runs.clear();
  for (Index begin = 0, i = 1; i <= size; ++i)
    if (i == size || rows[i] != rows[i - 1] + 1) {
      if (runs.size() == most) return runs.clear();
      runs.push_back({std::exchange(begin, i), i});
    }
}

template <class T>
class Smo {
 public:
  // Holds memory for problems of up to `capacity` variables.
  // The gaps between the block's rows must hold finite numbers, since rows are read past their end.
  Smo(Matrix<const T> block, Index size, Index capacity)
      : block_(block),
        end_(size ? block[size - 1] + size : nullptr),
        vectors_(7 * round_up(capacity, kRun)),
        row_of_(capacity) {}

  // Moves β until the violation is under `tol`, and returns the steps taken.
  Index solve(const Problem& problem, double tol, Index max_steps, Index& status) {
    p_ = problem;
    status_ = 0;
    start();
    const Index steps = p_.fixed_sums ? move_pairs(tol, max_steps) : move_singles(tol, max_steps);
    status |= status_;
    return steps;
  }

 private:
  using V = Vec<T>;
  static constexpr Index kRun = 4 * kLanes<T>;
  static constexpr T kEpsilon = std::numeric_limits<T>::epsilon();
  // Copies of rows are allocated this many values at a time.
  static constexpr Index kPage = 1 << 14;

  // The first place where `values(k)`, the vector that starts at k, is largest. Noting the place
  // once for each run of vectors, and then searching that run, halves the work.
  template <class Values, class Again>
  Index argmax(Values values, Again again) const {
    V best = splat(-kInfinity<T>);
    BitVec<T> best_run = {};
    for (Index run = 0, end = padded_; run < end; run += kRun) {
      V top = values(run);
      for (Index k = kLanes<T>; k < kRun; k += kLanes<T>) top = larger(values(run + k), top);
      best_run = top > best ? splat(Bits<T>(run)) : best_run;
      best = larger(top, best);
    }
    const auto places = best_run + lane_numbers<Bits<T>>();
    const Index first = lowest<Bits<T>>(best == highest<T>(best) ? places : ~BitVec<T>{});
    const Index lane = first % kRun;
    Index at = first - lane;
    T top = again(at)[lane];
    for (Index k = at + kLanes<T>, end = at + kRun; k < end; k += kLanes<T>)
      if (const T value = again(k)[lane]; value > top) top = value, at = k;
    return at + lane;
  }

  // The last step, which the next `select_i` applies to the gradient.
  struct Step {
    const T *k_i, *k_j;
    T length;
  };

  struct ViolatingPair {
    Index i;
    T top, bottom;  // m and M
  };

  T* vector(int which) const { return &vectors_[which * padded_]; }
  T* neg_gradient() const { return vector(0); }
  T* diagonal() const { return vector(1); }
  T* zeros() const { return vector(2); }
  // Zero on a group's I_up or I_low, and infinite elsewhere. They are added to the gradient.
  T* up_mask(int group) const { return vector(3 + 2 * group); }
  T* low_mask(int group) const { return vector(4 + 2 * group); }

  void start() {
    padded_ = round_up(p_.size, kRun);
    pages_used_ = page_left_ = 0;
    std::fill_n(row_of_.begin(), p_.size, nullptr);
    find_runs(p_.rows, p_.size, 2 + p_.size / 16, runs_);

    std::fill_n(vector(0), 3 * padded_, T{});
    for (int group = 0; group < p_.groups(); ++group) {
      std::fill_n(up_mask(group), padded_, -kInfinity<T>);
      std::fill_n(low_mask(group), padded_, kInfinity<T>);
      // Within a fixed sum only differences count, and float32 resolves them best around zero.
      const double b = p_.fixed_sums ? multiplier(p_.group(group)) : 0;
      for (auto [i, end] = p_.range(group); i < end; ++i) {
        neg_gradient()[i] = T(p_.neg_gradient[i] - b);
        diagonal()[i] = block_[p_.rows[i]][p_.rows[i]] + T(p_.ridge[i]);
        move(i, 0);
      }
    }
  }

  // Variable i's row of K + ridge: the block's own where that will do, or else a copy.
  const T* kernel_row(Index i) { return row_of_[i] ? row_of_[i] : row_of_[i] = gather(i); }

  const T* gather(Index i) {
    const T *source = block_[p_.rows[i]], *first = source + p_.rows[0];
    if (runs_.size() == 1 && !p_.ridge[i] && end_ - first >= padded_ &&
        uintptr_t(first) % kVectorBytes == 0)
      return first;
    if (page_left_ < padded_) {
      page_left_ = std::max(kPage, round_up(row_of_.size(), kRun));
      if (pages_used_++ == Index(pages_.size())) pages_.emplace_back(page_left_);
    }
    T* copy = &pages_[pages_used_ - 1][page_left_ -= padded_];
    std::fill_n(copy + padded_ - kRun, kRun, T{});
    for (auto [begin, end] : runs_) std::copy_n(source + p_.rows[begin], end - begin, copy + begin);
    if (runs_.empty())
      for (Index j = 0, size = p_.size; j < size; ++j) copy[j] = source[p_.rows[j]];
    copy[i] += T(p_.ridge[i]);
    return copy;
  }

  // A variable that ends within rounding of a bound is put on it, or it would count as free.
  void move(Index i, double by) {
    const double slack = 8 * kRoundoff<double> * std::abs(by);
    double& beta = p_.beta[i] += by;
    if (by > 0 && beta >= p_.upper[i] - slack) beta = p_.upper[i];
    if (by < 0 && beta <= p_.lower[i] + slack) beta = p_.lower[i];
    up_mask(i >= p_.split)[i] = beta < p_.upper[i] ? 0 : -kInfinity<T>;
    low_mask(i >= p_.split)[i] = beta > p_.lower[i] ? 0 : kInfinity<T>;
  }

  // Updates the gradient, and in the same pass finds the i in I_up with the largest −∇ᵢf.
  ViolatingPair select_i(Step step, int group) {
    T* g = neg_gradient();
    const T *up = up_mask(group), *low = low_mask(group);
    V bottom = splat(kInfinity<T>);
    const auto update = [&](Index k) {
      const V s = load(g + k) - step.length * (load(step.k_i + k) - load(step.k_j + k));
      store(g + k, s);
      bottom = smaller(s + load(low + k), bottom);
      return s + load(up + k);
    };
    const Index i = argmax(update, [&](Index k) { return load(g + k) + load(up + k); });
    return {i, g[i] + up[i], lowest<T>(bottom)};
  }

  // Of the j in I_low with ∇ⱼf > ∇ᵢf, the one that maximises (∇ⱼf − ∇ᵢf)² / (Kᵢᵢ + Kⱼⱼ − 2Kᵢⱼ),
  // with the divisor kept positive. True divisions would take half of a step's time.
  Index select_j(Index i, int group) {
    const T *k_i = kernel_row(i), *g = neg_gradient(), *low = low_mask(group), *k_jj = diagonal();
    const T top = g[i], k_ii = k_jj[i];
    const V flattest = splat(kEpsilon * std::abs(k_ii) + std::sqrt(std::numeric_limits<T>::min()));
    const auto gain = [&](Index k) {
      const V slope = top - (load(g + k) + load(low + k));
      const V curvature = larger((k_ii + load(k_jj + k)) - 2 * load(k_i + k), flattest);
      return slope * absolute<T>(slope) * rough_reciprocal<T>(curvature);
    };
    return argmax(gain, gain);
  }

  // The minimum along a line, or as far as the bounds allow. Zero where there is no minimum.
  double step_length(double slope, double curvature, double scale, double longest) {
    if (curvature < -std::sqrt(kEpsilon) * scale) status_ |= kNegativeCurvature;
    if (curvature <= 0 && std::isinf(longest)) {
      status_ |= kUnbounded;
      return 0;
    }
    return curvature > 0 ? std::min(slope / curvature, longest) : longest;
  }

  // The groups take turns, until none of them has a violating pair.
  Index move_pairs(double tol, Index max_steps) {
    const int groups = p_.groups();
    Step last{zeros(), zeros(), 0};
    Index steps = 0;
    for (int group = 0, settled = 0; settled < groups && steps < max_steps;
         group = (group + 1) % groups) {
      const auto [i, top, bottom] = select_i(last, group);
      last.length = 0;
      ++settled;
      if (!(top - bottom >= tol)) continue;
      const Index j = select_j(i, group);
      const double slope = top - (neg_gradient()[j] + low_mask(group)[j]);
      if (!(slope > 0)) continue;
      const double k_ii = diagonal()[i], k_jj = diagonal()[j];
      const double longest = std::min(p_.upper[i] - p_.beta[i], p_.beta[j] - p_.lower[j]);
      const double length = step_length(slope, k_ii + k_jj - 2.0 * kernel_row(i)[j],
                                        std::abs(k_ii) + std::abs(k_jj), longest);
      if (!(length > 0)) break;
      move(i, length);
      move(j, -length);
      last = {kernel_row(i), kernel_row(j), T(length)};
      settled = 0;
      ++steps;
    }
    return steps;
  }

  // With no sum to keep, the worst violator moves alone.
  Index move_singles(double tol, Index max_steps) {
    Step last{zeros(), zeros(), 0};
    Index steps = 0;
    for (; steps < max_steps; ++steps) {
      auto [i, top, bottom] = select_i(last, 0);
      const bool is_up = top >= -bottom;
      const double slope = is_up ? top : -bottom;
      if (!(slope >= tol && slope > 0)) break;
      if (!is_up)
        for (i = 0; neg_gradient()[i] + low_mask(0)[i] != bottom;) ++i;
      const double longest = is_up ? p_.upper[i] - p_.beta[i] : p_.beta[i] - p_.lower[i];
      const double length = step_length(slope, diagonal()[i], 0, longest);
      if (!(length > 0)) break;
      move(i, is_up ? length : -length);
      last = {kernel_row(i), zeros(), T(is_up ? length : -length)};
    }
    return steps;
  }

  Matrix<const T> block_;
  const T* end_;
  Buffer<T> vectors_;
  std::vector<Buffer<T>> pages_;
  std::vector<const T*> row_of_;
  std::vector<Range> runs_;
  Problem p_{};
  Index padded_ = 0, pages_used_ = 0, page_left_ = 0, status_ = 0;
};

}  // namespace gramian
