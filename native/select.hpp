// Finds the worst violators of the optimality conditions in one pass, without a sort.
#pragma once

#include <algorithm>
#include <cmath>
#include <vector>

#include "simd.hpp"

namespace gramian {

// Keeps the `count` highest of the values offered to it. Of equal values the earliest win.
class Highest {
 public:
  explicit Highest(Index count, double threshold = kNone) : count_(count), threshold_(threshold) {
    entries_.reserve(2 * count);
  }

  // Values up to this one would be dropped.
  double threshold() const { return threshold_; }

  void offer(double value, Index index) {
    if (!(value > threshold_)) return;
    entries_.emplace_back(-value, index);
    if (Index(entries_.size()) == 2 * count_) prune();
  }

  bool may_have_missed() const { return Index(entries_.size()) < count_ && threshold_ > kNone; }

  // A threshold that all the kept values pass.
  double just_under_last() {
    prune();
    return std::nextafter(threshold_, kNone);
  }

  void mark(bool* chosen) {
    prune();
    for (const auto& entry : entries_) chosen[entry.second] = true;
  }

 private:
  // Finite, so that subtracting it from an infinite score leaves no NaN.
  static constexpr double kNone = std::numeric_limits<double>::lowest();

  void prune() {
    if (Index(entries_.size()) < count_) return;
    std::nth_element(entries_.begin(), entries_.begin() + count_ - 1, entries_.end());
    entries_.resize(count_);
    threshold_ = -entries_.back().first;
  }

  Index count_;
  double threshold_;
  std::vector<std::pair<double, Index>> entries_;
};

struct Variables {
  const double *score, *beta, *lower, *upper;
  Index size;
  double rising(Index i) const { return beta[i] < upper[i] ? score[i] : -kInfinity<double>; }
  double falling(Index i) const { return beta[i] > lower[i] ? score[i] : kInfinity<double>; }
  Vec<double> rising_from(Index i) const {
    return load(beta + i) < load(upper + i) ? load(score + i) : splat(-kInfinity<double>);
  }
  Vec<double> falling_from(Index i) const {
    return load(beta + i) > load(lower + i) ? load(score + i) : splat(kInfinity<double>);
  }
};

// The highest score among the variables that can rise, and the lowest among those that can fall.
inline std::pair<double, double> extremes(const Variables& v) {
  Vec<double> tops = splat(-kInfinity<double>), bottoms = -tops;
  Index i = 0;
  for (; i + kLanes<double> <= v.size; i += kLanes<double>) {
    tops = larger(v.rising_from(i), tops);
    bottoms = smaller(v.falling_from(i), bottoms);
  }
  double top = highest<double>(tops), bottom = lowest<double>(bottoms);
  for (; i < v.size; ++i) top = larger(v.rising(i), top), bottom = smaller(v.falling(i), bottom);
  return {top, bottom};
}

// The mean score of the free variables or, without any, the middle of the extremes.
inline double level(const Variables& v) {
  double sum = 0, count = 0;
  for (Index i = 0; i < v.size; ++i) {
    const double is_free = (v.lower[i] < v.beta[i]) & (v.beta[i] < v.upper[i]);
    sum += is_free * v.score[i], count += is_free;
  }
  if (count) return sum / count;
  const auto [top, bottom] = extremes(v);
  return std::isfinite(top + bottom) ? (top + bottom) / 2 : 0;
}

inline void write_urges(const Variables& v, double level, double* urges) {
  Index i = 0;
  for (; i + kLanes<double> <= v.size; i += kLanes<double>)
    store(urges + i, larger(v.rising_from(i) - level, level - v.falling_from(i)));
  for (; i < v.size; ++i) urges[i] = larger(v.rising(i) - level, level - v.falling(i));
}

// Offers each variable not yet chosen, from every `stride`th vector of them.
inline void offer(const Variables& v, const bool* chosen, Index stride, Highest& rising,
                  Highest& falling) {
  const auto offer_one = [&](Index i) {
    if (chosen[i]) return;
    rising.offer(v.rising(i), i);
    falling.offer(-v.falling(i), i);
  };
  Index i = 0;
  for (; i + kLanes<double> <= v.size; i += stride * kLanes<double>) {
    const auto excess =
        larger(v.rising_from(i) - rising.threshold(), -falling.threshold() - v.falling_from(i));
    if (highest<double>(excess) > 0)
      for (int lane = 0; lane < kLanes<double>; ++lane) offer_one(i + lane);
  }
  for (; i < v.size; ++i) offer_one(i);
}

// Among the variables not yet chosen, chooses the `count` with the highest scores that can rise,
// and the `count` with the lowest that can fall.
inline void choose_violators(const Variables& v, Index count, bool* chosen) {
  // A sample gives thresholds that about twice `count` values pass, which spares most offers.
  constexpr Index kStride = 16;
  Highest few_rising(2 * count / kStride + 8), few_falling = few_rising;
  offer(v, chosen, kStride, few_rising, few_falling);
  Highest rising(count, few_rising.just_under_last()),
      falling(count, few_falling.just_under_last());
  offer(v, chosen, 1, rising, falling);
  if (rising.may_have_missed() || falling.may_have_missed()) {
    rising = falling = Highest(count);
    offer(v, chosen, 1, rising, falling);
  }
  rising.mark(chosen);
  falling.mark(chosen);
}

}  // namespace gramian
