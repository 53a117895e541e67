// Finds the worst violators of the optimality conditions in one pass, without a sort.
#pragma once

#include <algorithm>
#include <vector>

#include "simd.hpp"

namespace gramian {

// Keeps the `count` highest of the values offered to it. Of equal values the earliest win.
class Highest {
 public:
  explicit Highest(Index count) : count_(count) { entries_.reserve(2 * count); }

  // Values up to this one would be dropped.
  double threshold() const { return threshold_; }

  void offer(double value, Index index) {
    if (!(value > threshold_)) return;
    entries_.emplace_back(-value, index);
    if (Index(entries_.size()) == 2 * count_) prune();
  }

  // Writes the indices that were kept, and returns how many there are.
  Index write(Index* out) {
    if (Index(entries_.size()) > count_) prune();
    for (const auto& entry : entries_) *out++ = entry.second;
    return entries_.size();
  }

 private:
  void prune() {
    std::nth_element(entries_.begin(), entries_.begin() + count_ - 1, entries_.end());
    entries_.resize(count_);
    threshold_ = -entries_.back().first;
  }

  Index count_;
  double threshold_ = -kInfinity<double>;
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
  double top = tops[0], bottom = bottoms[0];
  for (int lane = 1; lane < kLanes<double>; ++lane)
    top = larger(tops[lane], top), bottom = smaller(bottoms[lane], bottom);
  for (; i < v.size; ++i) top = larger(v.rising(i), top), bottom = smaller(v.falling(i), bottom);
  return {top, bottom};
}

// Among the variables not yet chosen, chooses the `count` with the highest scores that can rise,
// and the `count` with the lowest that can fall.
inline void choose_violators(const Variables& v, Index count, bool* chosen) {
  Highest rising(count), falling(count);
  const auto offer = [&](Index i) {
    if (chosen[i]) return;
    rising.offer(v.rising(i), i);
    falling.offer(-v.falling(i), i);
  };
  Index i = 0;
  for (; i + kLanes<double> <= v.size; i += kLanes<double>) {
    const auto wanted =
        (v.rising_from(i) > rising.threshold()) | (v.falling_from(i) < -falling.threshold());
    Index any = 0;
    for (int lane = 0; lane < kLanes<double>; ++lane) any |= wanted[lane];
    for (int lane = 0; any && lane < kLanes<double>; ++lane)
      if (wanted[lane]) offer(i + lane);
  }
  for (; i < v.size; ++i) offer(i);

  std::vector<Index> found(2 * count);
  Index size = rising.write(found.data());
  size += falling.write(found.data() + size);
  for (Index k = 0; k < size; ++k) chosen[found[k]] = true;
}

}  // namespace gramian
