// The steps of a round of the decomposition method, but for its kernel values: choose a working
// set, solve for it on its block of K, and move. rounds.hpp takes them on a native Gram, and Python
// on any other.
//
// There are two ways to choose, used according to the progress that each has lately made. One takes
// the last set's free variables and the worst violators. The other takes the rows most like the
// worst violator, which resolves their strong coupling at once. It is tried when the free variables
// no longer fit in a block.
#pragma once

#include <memory>
#include <vector>

#include "block_solver.hpp"
#include "select.hpp"

namespace gramian {

class WorkingSet {
 public:
  // Larger sets bring no clear gain, and smaller ones need more rounds.
  static constexpr Index kMostChosen = 1024;

  // `order` is that of K.
  WorkingSet(const Problem& problem, Index order)
      : p_(problem), order_(order), ages_(p_.size), chosen_(new bool[p_.size]()) {
    restart();
  }

  // Takes up a point that was reached by other means.
  void restart() {
    std::vector<Index> free;
    for (Index i = 0; i < p_.size; ++i)
      if (p_.all().is_free(i)) free.push_back(i);
    free_ = free.size();
    kept_.clear();
    for (Index f = 0; f < free_; f += free_ / kMostKept + 1) kept_.push_back(free[f]);
    size_ = kept_.size() + std::max(kFewestNewcomers, free_);
  }

  const Problem& problem() const { return p_; }

  // Begins a round. Returns the row of K whose neighbourhood it wants, or −1.
  Index begin() {
    const bool on_trial = ++rounds_ % kRoundsBetweenTrials == 0;
    is_local_ = free_ > kNeighbours && (rates_[true] > rates_[false]) != on_trial;
    if (!is_local_) return -1;
    violations_.resize(p_.size);
    kkt_violations(p_, violations_.data());
    return p_.rows[std::max_element(violations_.begin(), violations_.end()) - violations_.begin()];
  }

  // `similarity` is the row of K that `begin` asked for.
  void choose(const double* similarity) {
    if (is_local_)
      choose_neighbours(similarity);
    else
      for (Index i : kept_) chosen_[i] = true;
    const Index newcomers = is_local_ ? kOutsiders : std::min(size_, kMostChosen) - kept_.size();
    const Index each = std::max<Index>(1, newcomers / (2 * p_.groups()));
    for (int g = 0; g < p_.groups(); ++g)
      choose_violators(p_.group(g), each, chosen_.get() + p_.range(g).begin);
  }

  // Makes the chosen variables a problem of their own, and returns their rows.
  const std::vector<Index>& take() {
    variables_.clear();
    bool *const begin = chosen_.get(), *const end = begin + p_.size;
    for (bool* at = begin; (at = static_cast<bool*>(std::memchr(at, true, end - at))); *at = false)
      variables_.push_back(at - begin);
    return part_.take(p_, variables_), part_.rows;
  }

  // Updates the set's copy of the gradient by K·Δβ, which is given for each row of K.
  void subtract_from_part(const double* sums) {
    for (Index a = 0; a < size(); ++a) part_.problem.neg_gradient[a] -= sums[part_.rows[a]];
  }

  // Exchanges the set's copy of the gradient with its entries in the whole.
  void swap_gradients() {
    for (Index a = 0; a < size(); ++a)
      std::swap(part_.problem.neg_gradient[a], p_.neg_gradient[variables_[a]]);
  }

  // Solves for the set's copy of its variables.
  template <class T>
  void solve(Matrix<const T> block, Goal goal, Stats& stats) {
    // The copy's gradient only guides the step, so its errors are not followed.
    const std::vector<double> zeros(size());
    std::iota(part_.rows.begin(), part_.rows.end(), 0);
    goal.tol = std::max(goal.tol / 2, kReduction * max_violation(part_.problem));
    const Index before = stats.steps;
    BlockSolver<T>({block, zeros.data(), zeros.data()}, size(), size())
        .solve(part_.problem, part_.problem.beta, goal, stats);
    steps_ = stats.steps - before;
  }

  // Whether a variable has moved. `columns()` and `weights()` then give the step, by row of K.
  bool find_step() {
    const Problem& solved = part_.problem;
    double gain = 0;
    step_.clear();
    for (Index a = 0; a < size(); ++a) {
      const Index i = variables_[a];
      const double change = solved.beta[a] - p_.beta[i];
      if (change != 0) step_.emplace_back(p_.rows[i], change);
      gain += change * (solved.neg_gradient[a] + p_.neg_gradient[i]) / 2;
    }
    plan_next(gain);
    merge_rows();
    return !step_.empty();
  }

  // Takes the step. The gradient then lacks only its product with K.
  void move() {
    for (Index a = 0; a < size(); ++a) {
      const Index i = variables_[a];
      free_ -= p_.all().is_free(i);
      subtract_ridge(p_, i, part_.problem.beta[a] - p_.beta[i]);
      p_.beta[i] = part_.problem.beta[a];
      free_ += p_.all().is_free(i);
    }
  }

  Index size() const { return variables_.size(); }
  bool wants_similarity() const { return is_local_; }
  const std::vector<Index>& columns() const { return columns_; }
  const std::vector<double>& weights() const { return weights_; }

 private:
  // The other half of a set is for newcomers.
  static constexpr Index kMostKept = kMostChosen / 2;
  // A block is solved until its violation is this share of the whole problem's. Going further is
  // wasted, since the other variables have yet to respond.
  static constexpr double kReduction = 0.1;
  // A set has room for this many newcomers for each variable that last moved, and at least so many.
  static constexpr double kGrowth = 1.5;
  static constexpr Index kFewestNewcomers = 64;
  // More candidates make better steps, so a block may also grow until it holds this share of the
  // kernel values that the gradient's update takes. An update costs at least a vector of columns.
  static constexpr double kBlockShare = 0.2, kNarrowestUpdate = 32;
  // A neighbourhood's size, and the violators from anywhere that join it.
  static constexpr Index kNeighbours = 768, kOutsiders = 128;
  // Every so many rounds try the way of choosing that last did worse.
  static constexpr int kRoundsBetweenTrials = 3;

  void choose_neighbours(const double* similarity) {
    // Under a narrow kernel most are zero, and those are no neighbours.
    double least = kInfinity<double>;
    for (Index r = 0; r < order_; ++r) least = std::min(least, similarity[r]);
    TopK nearest(kNeighbours, least);
    for (Index i = 0; i < p_.size; ++i)
      if (violations_[i] >= 0) nearest.offer(similarity[p_.rows[i]], i);
    nearest.mark(chosen_.get());
  }

  // `gain` is how far the last step lowered the objective.
  void plan_next(double gain) {
    const double moved = step_.size(), update = (moved + kNarrowestUpdate) * order_;
    rates_[is_local_] = gain / (double(size()) * (size() + steps_) + update / 2);
    if (is_local_) return;
    keep_youngest();
    const double wanted = kept_.size() + std::max<double>(kFewestNewcomers, kGrowth * moved);
    size_ = std::max(wanted, std::sqrt(kBlockShare * update));
  }

  // The variables that share a row of K share one column of the product.
  void merge_rows() {
    if (!std::is_sorted(step_.begin(), step_.end())) std::sort(step_.begin(), step_.end());
    columns_.clear(), weights_.clear();
    for (auto [row, change] : step_)
      if (!columns_.empty() && columns_.back() == row)
        weights_.back() += change;
      else
        columns_.push_back(row), weights_.push_back(change);
  }

  // The free variables stay for the next round, and those that have stayed longest leave first.
  void keep_youngest() {
    std::vector<std::pair<Index, Index>> by_age;
    for (Index a = 0; a < part_.problem.size; ++a) {
      const Index i = variables_[a], age = std::exchange(ages_[i], 0);
      if (part_.problem.all().is_free(a)) by_age.emplace_back(age, i);
    }
    if (Index(by_age.size()) > kMostKept) {
      std::nth_element(by_age.begin(), by_age.begin() + kMostKept, by_age.end());
      by_age.resize(kMostKept);
    }
    kept_.clear();
    for (auto [age, i] : by_age) kept_.push_back(i), ages_[i] = age + 1;
  }

  const Problem p_;
  const Index order_;
  std::vector<int32_t> ages_;
  std::unique_ptr<bool[]> chosen_;
  Subproblem part_;
  std::vector<Index> variables_, kept_, columns_;
  std::vector<double> violations_, weights_;
  std::vector<std::pair<Index, double>> step_;
  Index size_ = 0, free_ = 0, rounds_ = 0, steps_ = 0;
  double rates_[2] = {};
  bool is_local_ = false;
};

}  // namespace gramian
