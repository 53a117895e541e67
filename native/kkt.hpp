// The optimality (KKT) conditions and the duality gap of the QP in _solvers/qp/problem.py.
// Every stopping rule and every certificate of that solver is computed here.
#pragma once

#include <cmath>
#include <utility>
#include <vector>

#include "simd.hpp"

namespace gramian {

// The variables that share an equality constraint, or all of them if there is none.
// I_up holds those under their upper bound, and I_low those above their lower bound.
struct Group {
  const double *neg_gradient, *beta, *lower, *upper;
  Index size;

  bool is_free(Index i) const { return (lower[i] < beta[i]) & (beta[i] < upper[i]); }
  // −∇ᵢf on I_up and on I_low. Elsewhere, an infinity that no maximum or minimum picks.
  double up(Index i) const { return beta[i] < upper[i] ? neg_gradient[i] : -kInfinity<double>; }
  double low(Index i) const { return beta[i] > lower[i] ? neg_gradient[i] : kInfinity<double>; }
  Vec<double> up_from(Index i) const {
    return load(beta + i) < load(upper + i) ? load(neg_gradient + i) : splat(-kInfinity<double>);
  }
  Vec<double> low_from(Index i) const {
    return load(beta + i) > load(lower + i) ? load(neg_gradient + i) : splat(kInfinity<double>);
  }
};

// One problem's part of each array.
struct Problem {
  Index size;
  Index split;         // where the second group starts, or `size`
  int fixed_sums;      // 0, 1 or 2
  const double* sums;  // of each group
  const Index* rows;   // each variable's row of K
  const double *linear, *lower, *upper, *ridge;
  double *beta, *neg_gradient;
  double* error;  // bounds the error of each entry of the gradient

  int groups() const { return std::max(fixed_sums, 1); }
  Range range(int g) const { return g ? Range{split, size} : Range{0, split}; }
  Group all() const { return {neg_gradient, beta, lower, upper, size}; }
  Group group(int g) const {
    const auto [begin, end] = range(g);
    return {neg_gradient + begin, beta + begin, lower + begin, upper + begin, end - begin};
  }
};

// A copy of some variables as a problem of their own. Its `sums` are those of the whole.
struct Subproblem {
  Problem problem{};
  std::vector<Index> rows;
  std::vector<double> values;

  // The variables are sorted.
  void take(const Problem& whole, const std::vector<Index>& variables) {
    const Index count = variables.size();
    values.resize(7 * count), rows.resize(count);
    double* next = values.data();
    const auto copy = [&](const double* all) {
      for (Index a = 0; a < count; ++a) next[a] = all[variables[a]];
      return std::exchange(next, next + count);
    };
    for (Index a = 0; a < count; ++a) rows[a] = whole.rows[variables[a]];
    const Index split =
        std::lower_bound(variables.begin(), variables.end(), whole.split) - variables.begin();
    problem = {count,
               split,
               whole.fixed_sums,
               whole.sums,
               rows.data(),
               copy(whole.linear),
               copy(whole.lower),
               copy(whole.upper),
               copy(whole.ridge),
               copy(whole.beta),
               copy(whole.neg_gradient),
               copy(whole.error)};
  }
};

// Moves β into its box, and then one variable after another as far as it can go until its sum is
// `wanted`. That leaves few between their bounds. Moving towards zero comes first, since it makes
// no new support vectors.
inline void make_feasible(double* beta, const double* lower, const double* upper, Index size,
                          const double* wanted) {
  for (Index i = 0; i < size; ++i) beta[i] = std::clamp(beta[i], lower[i], upper[i]);
  for (int pass = 0; wanted && pass < 2; ++pass) {
    double left = *wanted, magnitude = std::abs(*wanted);
    for (Index i = 0; i < size; ++i) left -= beta[i], magnitude += std::abs(beta[i]);
    const double sign = left > 0 ? 1 : -1, rounding = 16 * kRoundoff<double> * magnitude;
    for (Index i = 0; i < size && sign * left > rounding; ++i) {
      const double end = pass ? sign * kInfinity<double> : sign * std::max(sign * beta[i], 0.0);
      const double bound = std::clamp(end, lower[i], upper[i]), room = sign * (bound - beta[i]);
      if (sign * left >= room - rounding)
        left -= sign * room, beta[i] = bound;
      else
        beta[i] += std::exchange(left, 0);
    }
  }
}

// Takes ridge·Δβᵢ off −∇ᵢf.
inline void subtract_ridge(const Problem& p, Index i, double change) {
  p.neg_gradient[i] -= p.ridge[i] * change;
  p.error[i] += 3 * kRoundoff<double> * std::abs(p.ridge[i] * change);
}

// Takes an entry of K·Δβ, with a bound on its error, off that of −∇f.
inline void subtract_sum(double& neg_gradient, double& error, double sum, double sum_error) {
  const double value = neg_gradient - sum;
  // An overflow must not become a NaN, which would violate no condition.
  neg_gradient = std::abs(value) < kInfinity<double> ? value : 0;
  error = smaller(error + sum_error + kRoundoff<double> * std::abs(value), kInfinity<double>);
}

// The same for all entries, which are given for each row of K.
inline void subtract_product(const Problem& p, const double* sums, const double* errors) {
  double* __restrict neg_gradient = p.neg_gradient, * __restrict error = p.error;
  for (Index i = 0, size = p.size; i < size; ++i)
    subtract_sum(neg_gradient[i], error[i], sums[p.rows[i]], errors[p.rows[i]]);
}

// m = max of −∇f over I_up and M = min over I_low (Fan, Chen & Lin, JMLR 6, 2005).
// With `error`, each entry is taken at the end of its interval that violates most.
inline std::pair<double, double> max_violating_pair(const Group& v, const double* error = nullptr) {
  Vec<double> tops = splat(-kInfinity<double>), bottoms = -tops;
  Index i = 0;
  // An infinite error outside the set gives NaN, which `larger` and `smaller` pass over.
  for (; i + kLanes<double> <= v.size; i += kLanes<double>) {
    const Vec<double> e = error ? load(error + i) : Vec<double>{};
    tops = larger(v.up_from(i) + e, tops);
    bottoms = smaller(v.low_from(i) - e, bottoms);
  }
  double top = highest<double>(tops), bottom = lowest<double>(bottoms);
  for (; i < v.size; ++i) {
    const double e = error ? error[i] : 0;
    top = larger(v.up(i) + e, top), bottom = smaller(v.low(i) - e, bottom);
  }
  return {top, bottom};
}

// m − M in the worst group. Without an equality constraint, the larger of m and −M.
inline double max_violation(const Problem& p, bool worst_case = false) {
  double violation = 0;
  for (int g = 0; g < p.groups(); ++g) {
    const double* error = worst_case ? p.error + p.range(g).begin : nullptr;
    const auto [top, bottom] = max_violating_pair(p.group(g), error);
    violation = larger(p.fixed_sums ? top - bottom : std::max(top, -bottom), violation);
  }
  return violation;
}

// The multiplier b of a group's equality constraint: the mean of −∇f over its free variables or,
// without any, the middle or the finite end of [m, M].
inline double multiplier(const Group& v) {
  Vec<double> sums = {}, counts = {};
  Index i = 0;
  for (; i + kLanes<double> <= v.size; i += kLanes<double>) {
    const auto is_free = v.up_from(i) == v.low_from(i);
    sums += is_free ? load(v.neg_gradient + i) : Vec<double>{};
    counts += is_free ? splat(1.0) : Vec<double>{};
  }
  double sum = total<double>(sums), count = total<double>(counts);
  for (; i < v.size; ++i)
    if (v.is_free(i)) sum += v.neg_gradient[i], ++count;
  if (count) return sum / count;
  const auto [top, bottom] = max_violating_pair(v);
  if (std::isfinite(top)) return std::isfinite(bottom) ? (top + bottom) / 2 : top;
  return std::isfinite(bottom) ? bottom : 0;
}

// −∇ᵢf − b on I_up and ∇ᵢf + b on I_low, the larger if on both. Positive means violated.
inline void kkt_violations(const Problem& p, double* out) {
  for (int g = 0; g < p.groups(); ++g) {
    const Group v = p.group(g);
    const double b = p.fixed_sums ? multiplier(v) : 0;
    Index i = 0;
    for (; i + kLanes<double> <= v.size; i += kLanes<double>)
      store(out + i, larger(v.up_from(i) - b, b - v.low_from(i)));
    for (; i < v.size; ++i) out[i] = larger(v.up(i) - b, b - v.low(i));
    out += v.size;
  }
}

// How many variables are free or violate their condition.
inline Index count_active(const Problem& p) {
  Index count = 0;
  for (int g = 0; g < p.groups(); ++g) {
    const Group v = p.group(g);
    const double b = p.fixed_sums ? multiplier(v) : 0;
    for (Index i = 0; i < v.size; ++i)
      count += ((v.beta[i] < v.upper[i]) & (v.neg_gradient[i] >= b)) |
               ((v.beta[i] > v.lower[i]) & (v.neg_gradient[i] <= b));
  }
  return count;
}

// Bounds that hold for any gradient within `error`. The order is that of `Assessment` in Python.
struct Assessment {
  double violation, dual, primal;
  double objective_error;  // how far `error` has moved either bound
  double multipliers[2];
};

// The most that a variable could gain if only its ridge resisted: the largest
// slope·t − ridge·t²/2 with t in [down, up]. These gains sum to the duality gap (Fenchel–Young).
inline Vec<double> best_gain(Vec<double> slope, Vec<double> ridge, Vec<double> down,
                             Vec<double> up) {
  const Vec<double> zero = {};
  Vec<double> t = slope > 0 ? up : down;
  if (highest<double>(ridge) > 0) {
    t = ridge > 0 ? smaller(larger(slope / ridge, down), up) : t;
    slope = absolute<double>(t) < kInfinity<double> ? slope - ridge * t / 2 : slope;
  }
  return ((t == 0) | (slope == 0)) ? zero : slope * t;
}

// dual = −f(β) = ½βᵀ(−∇f − p), and primal = dual + the sum of the gains.
inline Assessment assess(const Problem& p) {
  Assessment found{max_violation(p, true), 0, 0, 0, {0, 0}};
  double dual = 0, gap = 0, worst_gap = 0, dual_error = 0, magnitude = 0;
  for (int g = 0; g < p.groups(); ++g) {
    const double b = found.multipliers[g] = p.fixed_sums ? multiplier(p.group(g)) : 0;
    Vec<double> duals = {}, dual_errors = {}, magnitudes = {}, sums = {}, norms = {};
    Vec<double> gaps = {}, worst_gaps = {};
    const auto [begin, end] = p.range(g);
    for (Index i = begin; i < end; i += kLanes<double>) {
      // Zeros past the end are a variable that is fixed at zero, and adds nothing.
      const auto from = [&, count = end - i](const double* all) {
        return load_some(all + i, count);
      };
      const Vec<double> beta = from(p.beta), neg_gradient = from(p.neg_gradient), zero = {};
      const Vec<double> slope = neg_gradient - b, error = from(p.error), linear = from(p.linear);
      const Vec<double> down = from(p.lower) - beta, up = from(p.upper) - beta;
      const Vec<double> ridge = from(p.ridge), size = absolute<double>(beta);
      const auto gain = [&](Vec<double> at) { return best_gain(at, ridge, down, up); };
      gaps += gain(slope), worst_gaps += larger(gain(slope + error), gain(slope - error));
      duals += beta * (neg_gradient - linear), dual_errors += beta == 0 ? zero : size * error;
      magnitudes += size * (absolute<double>(neg_gradient) + absolute<double>(linear));
      sums += beta, norms += size;
    }
    const double sum = total<double>(sums), norm = total<double>(norms);
    gap += total<double>(gaps), worst_gap += total<double>(worst_gaps);
    dual += total<double>(duals) / 2, dual_error += total<double>(dual_errors) / 2;
    magnitude += total<double>(magnitudes);
    if (!p.fixed_sums) continue;
    // Rounding leaves the sum a little off its constraint, at a price of b for each unit.
    dual_error += std::abs(b * (sum - p.sums[g]));
    // It can be more than a little if β was once far larger. Such a point solves nothing.
    if (std::abs(sum - p.sums[g]) > 1e-9 * norm) found.violation = kInfinity<double>;
  }
  dual_error += (p.size + 4) * kRoundoff<double> * (magnitude + (std::isinf(gap) ? 0 : gap));
  found.dual = larger(dual - dual_error, -kInfinity<double>);
  found.primal = smaller(dual + dual_error + worst_gap, kInfinity<double>);
  found.objective_error = dual_error + (std::isinf(worst_gap) ? 0 : worst_gap - gap);
  if (!std::isfinite(dual)) found.violation = kInfinity<double>;
  return found;
}

// An estimate, not a bound, of the violation below which a search would follow rounding alone.
// `diagonal(i)` is Kᵢᵢ. The errors of relative size `roundoff` have gathered since β was `since`.
template <class Diagonal>
double rounding_floor(const Problem& p, Diagonal diagonal, double roundoff, const double* since) {
  double squares = 0, largest = 0, linear = 0;
  for (Index i = 0; i < p.size; ++i)
    if (const double change = p.beta[i] - (since ? since[i] : 0); change != 0) {
      const double k_ii = std::abs(diagonal(i));
      squares += change * change * k_ii;
      largest = std::max(largest, k_ii), linear = std::max(linear, std::abs(p.linear[i]));
    }
  return 4 * (roundoff * std::sqrt(largest) * std::sqrt(squares) + kRoundoff<double> * linear);
}

}  // namespace gramian
