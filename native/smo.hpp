// Sequential minimal optimisation, with second-order choice of pairs, on a stored block of K.
// _solvers/qp.py states the problem and defines the scores.
#pragma once

#include <algorithm>
#include <cmath>
#include <vector>

#include "simd.hpp"

namespace gramian {

// What a run found out about K. The same bits as `Finding` in _solvers/smo.py.
enum Finding : uint8_t { kNegativeCurvature = 1, kUnbounded = 2 };

// One problem's part of each array.
struct Problem {
  Index size;
  Index split;        // where the second group starts, or `size`
  bool fixed_sums;    // whether each group keeps its sum
  const Index* rows;  // each variable's row of the block
  const double *lower, *upper, *ridge;
  const double* origin;  // the coefficients at which `score` holds on entry
  double *beta, *score;
};

template <class T>
class Smo {
 public:
  // Holds memory for problems of up to `capacity` variables.
  // The gaps between the block's rows must hold finite numbers, since rows are read past their end.
  Smo(Matrix<const T> block, Index size, Index capacity)
      : block_(block),
        end_(size ? block[size - 1] + size : nullptr),
        vectors_(7 * round_up(capacity, kRun)),
        line_of_(capacity) {}

  // Moves beta until the violation is under `tol`, updates the scores, and returns the steps taken.
  Index solve(const Problem& problem, double tol, Index max_steps, uint8_t& findings) {
    p_ = problem;
    findings_ = 0;
    start();
    const Index steps = p_.fixed_sums ? move_pairs(tol, max_steps) : move_singles(tol, max_steps);
    rescore(entry_.data());
    findings |= findings_;
    return steps;
  }

 private:
  using V = Vec<T>;
  static constexpr Index kRun = 4 * kLanes<T>;
  static constexpr T kEpsilon = std::numeric_limits<T>::epsilon();

  // The first place where `values(k)`, the vector that starts at k, is largest. Noting the place
  // once for each run of vectors, and then searching that run, halves the work.
  template <class Values, class Again>
  Index largest(Values values, Again again) const {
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

  // The last step, which the next sweep applies to the scores.
  struct Pending {
    const T *rose, *fell;
    T length;
  };

  struct Extremes {
    Index highest;  // among the variables that can rise
    T top, bottom;  // its score, and the lowest among those that can fall
  };

  T* vector(int which) const { return &vectors_[which * padded_]; }
  T* scores() const { return vector(0); }
  T* diagonal() const { return vector(1); }
  T* zeros() const { return vector(2); }
  // Added to the scores, these hide the variables that cannot move that way, and other groups.
  T* rise_mask(int group) const { return vector(3 + 2 * group); }
  T* fall_mask(int group) const { return vector(4 + 2 * group); }

  void start() {
    padded_ = round_up(p_.size, kRun);
    copies_used_ = 0;
    std::fill_n(line_of_.begin(), p_.size, nullptr);
    const auto end_of_run = [&](Index i) {
      while (++i < p_.size && p_.rows[i] == p_.rows[i - 1] + 1) continue;
      return i;
    };
    first_run_ = end_of_run(0);
    in_two_runs_ = end_of_run(first_run_) >= p_.size;
    rescore(p_.origin);
    entry_.assign(p_.beta, p_.beta + p_.size);

    std::fill_n(vector(0), 3 * padded_, T{});
    for (int group : {0, 1}) {
      std::fill_n(rise_mask(group), padded_, -kInfinity<T>);
      std::fill_n(fall_mask(group), padded_, kInfinity<T>);
    }
    for (Index i = 0; i < p_.size; ++i) {
      diagonal()[i] = block_[p_.rows[i]][p_.rows[i]] + T(p_.ridge[i]);
      move(i, 0);
    }
    copy_scores(0, p_.split);
    copy_scores(p_.split, p_.size);
  }

  // Within a fixed sum only differences count, and float32 resolves them best around zero.
  void copy_scores(Index begin, Index end) {
    double centre = 0;
    for (Index i = begin; i < end && p_.fixed_sums; ++i)
      if (p_.lower[i] < p_.beta[i] && p_.beta[i] < p_.upper[i]) {
        centre = p_.score[i];
        break;
      }
    for (Index i = begin; i < end; ++i) scores()[i] = T(p_.score[i] - centre);
  }

  // Variable i's row of K + ridge: the block's own where that will do, or else a copy.
  const T* line(Index i) { return line_of_[i] ? line_of_[i] : line_of_[i] = find_line(i); }

  const T* find_line(Index i) {
    const T *source = block_[p_.rows[i]], *first = source + p_.rows[0];
    if (first_run_ == p_.size && !p_.ridge[i] && end_ - first >= padded_ &&
        uintptr_t(first) % kVectorBytes == 0)
      return first;
    if (copies_used_ == Index(copies_.size()))
      copies_.emplace_back(round_up(line_of_.size(), kRun));
    T* line = copies_[copies_used_++].get();
    std::fill_n(line + padded_ - kRun, kRun, T{});
    if (in_two_runs_) {
      std::copy_n(first, first_run_, line);
      if (first_run_ < p_.size)
        std::copy_n(source + p_.rows[first_run_], p_.size - first_run_, line + first_run_);
    } else {
      for (Index j = 0; j < p_.size; ++j) line[j] = source[p_.rows[j]];
    }
    line[i] += T(p_.ridge[i]);
    return line;
  }

  // Brings the float64 scores from the coefficients `from` to the present ones.
  void rescore(const double* from) {
    for (Index i = 0; i < p_.size; ++i)
      if (const double change = p_.beta[i] - from[i]; change != 0) {
        const T* k = line(i);
        for (Index j = 0, size = p_.size; j < size; ++j) p_.score[j] -= change * k[j];
      }
  }

  // A variable that ends within rounding of a bound is put on it, or it would count as free.
  void move(Index i, double by) {
    const double slack = 4 * std::numeric_limits<double>::epsilon() * std::abs(by);
    double& beta = p_.beta[i] += by;
    if (by > 0 && beta >= p_.upper[i] - slack) beta = p_.upper[i];
    if (by < 0 && beta <= p_.lower[i] + slack) beta = p_.lower[i];
    rise_mask(i >= p_.split)[i] = beta < p_.upper[i] ? 0 : -kInfinity<T>;
    fall_mask(i >= p_.split)[i] = beta > p_.lower[i] ? 0 : kInfinity<T>;
  }

  Extremes sweep(Pending step, int group) {
    T* score = scores();
    const T *rise = rise_mask(group), *fall = fall_mask(group);
    V bottom = splat(kInfinity<T>);
    const auto update = [&](Index k) {
      const V s = load(score + k) - step.length * (load(step.rose + k) - load(step.fell + k));
      store(score + k, s);
      bottom = smaller(s + load(fall + k), bottom);
      return s + load(rise + k);
    };
    const Index i = largest(update, [&](Index k) { return load(score + k) + load(rise + k); });
    return {i, score[i] + rise[i], lowest<T>(bottom)};
  }

  // The variable whose fall, with the rise of i, would lower the objective most.
  Index partner(Index i, int group) {
    const T *k_i = line(i), *score = scores(), *fall = fall_mask(group), *k_jj = diagonal();
    const T top = score[i], k_ii = k_jj[i];
    const V flattest = splat(kEpsilon * std::abs(k_ii) + std::sqrt(std::numeric_limits<T>::min()));
    const auto gain = [&](Index k) {
      const V slope = top - (load(score + k) + load(fall + k));
      const V curvature = larger((k_ii + load(k_jj + k)) - 2 * load(k_i + k), flattest);
      return slope * absolute<T>(slope) / curvature;
    };
    return largest(gain, gain);
  }

  // The minimum along a line, or as far as the bounds allow. Zero where there is no minimum.
  double step_length(double slope, double curvature, double scale, double room) {
    if (curvature < -std::sqrt(kEpsilon) * scale) findings_ |= kNegativeCurvature;
    if (curvature <= 0 && std::isinf(room)) {
      findings_ |= kUnbounded;
      return 0;
    }
    return curvature > 0 ? std::min(slope / curvature, room) : room;
  }

  // The groups take turns, until none of them has a violating pair.
  Index move_pairs(double tol, Index max_steps) {
    const int groups = p_.split < p_.size ? 2 : 1;
    Pending pending{zeros(), zeros(), 0};
    Index steps = 0;
    for (int group = 0, settled = 0; settled < groups && steps < max_steps;
         group = (group + 1) % groups) {
      const auto [i, top, bottom] = sweep(pending, group);
      pending.length = 0;
      ++settled;
      if (!(top - bottom >= tol)) continue;
      const Index j = partner(i, group);
      const double slope = top - (scores()[j] + fall_mask(group)[j]);
      if (!(slope > 0)) continue;
      const double k_ii = diagonal()[i], k_jj = diagonal()[j];
      const double room = std::min(p_.upper[i] - p_.beta[i], p_.beta[j] - p_.lower[j]);
      const double length =
          step_length(slope, k_ii + k_jj - 2.0 * line(i)[j], std::abs(k_ii) + std::abs(k_jj), room);
      if (!(length > 0)) break;
      move(i, length);
      move(j, -length);
      pending = {line(i), line(j), T(length)};
      settled = 0;
      ++steps;
    }
    return steps;
  }

  // With no sum to keep, the worst violator moves alone.
  Index move_singles(double tol, Index max_steps) {
    Pending pending{zeros(), zeros(), 0};
    Index steps = 0;
    for (; steps < max_steps; ++steps) {
      auto [i, top, bottom] = sweep(pending, 0);
      const bool rises = top >= -bottom;
      const double slope = rises ? top : -bottom;
      if (!(slope >= tol && slope > 0)) break;
      if (!rises)
        for (i = 0; scores()[i] + fall_mask(0)[i] != bottom;) ++i;
      const double room = rises ? p_.upper[i] - p_.beta[i] : p_.beta[i] - p_.lower[i];
      const double length = step_length(slope, diagonal()[i], 0, room);
      if (!(length > 0)) break;
      move(i, rises ? length : -length);
      pending = {line(i), zeros(), T(rises ? length : -length)};
    }
    return steps;
  }

  Matrix<const T> block_;
  const T* end_;
  Buffer<T> vectors_;
  std::vector<Buffer<T>> copies_;
  std::vector<const T*> line_of_;
  std::vector<double> entry_;
  Problem p_{};
  Index padded_ = 0, copies_used_ = 0, first_run_ = 0;
  bool in_two_runs_ = false;
  uint8_t findings_ = 0;
};

}  // namespace gramian
