// The functions that solve problems and assess their solutions.
#include <chrono>

#include "binding.hpp"
#include "descent.hpp"
#include "rounds.hpp"

namespace gramian {
// Each instruction set's module binds classes of its own.
inline namespace GRAMIAN_MODULE {

// `State.arrays` in Python: linear, lower, upper, ridge, rows, offsets, sums, β, −∇f and its error.
using StateArrays = std::tuple<Doubles, Doubles, Doubles, Doubles, Indices, Indices,
                               Array2<const double>, Array<double>, Array<double>, Array<double>>;

// Independent problems, end to end.
class Problems {
 public:
  // `rows` is the order of K, for a caller that reads it.
  explicit Problems(const StateArrays& state, std::optional<size_t> rows_of_k = {}) {
    const auto& [linear, lower, upper, ridge, rows, offsets, sums, beta, neg_gradient, error] =
        state;
    require_size(linear.size(), lower, upper, ridge, rows, beta, neg_gradient, error);
    if (rows_of_k) checked(rows, *rows_of_k);
    count_ = sums.shape(0), offsets_ = checked(offsets, linear.size() + 1);
    sums_ = checked(sums, count_, sums.shape(1));
    all_ = {Index(linear.size()), 0,
            int(sums.shape(1)),   nullptr,
            rows.data(),          linear.data(),
            lower.data(),         upper.data(),
            ridge.data(),         beta.data(),
            neg_gradient.data(),  error.data()};
    require(all_.groups() <= 2 && offsets_.size == count_ * all_.groups() + 1 &&
                std::is_sorted(offsets_.ids, offsets_.ids + offsets_.size),
            "the offsets do not describe these problems");
  }

  Index size() const { return count_; }
  Index variables() const { return all_.size; }
  Index start(Index problem) const { return offsets_[problem * all_.groups()]; }

  Problem operator[](Index problem) const {
    const Index at = start(problem);
    return {start(problem + 1) - at, offsets_[problem * all_.groups() + 1] - at,
            all_.fixed_sums,         sums_[problem],
            all_.rows + at,          all_.linear + at,
            all_.lower + at,         all_.upper + at,
            all_.ridge + at,         all_.beta + at,
            all_.neg_gradient + at,  all_.error + at};
  }

  Problem only() const {
    require(count_ == 1 && start(0) == 0, "there must be one problem");
    return (*this)[0];
  }

 private:
  Problem all_{};
  Index count_ = 0;
  Span offsets_{};
  Matrix<const double> sums_{};
};

// The rows of a matrix as structs of one kind of number.
template <class Struct, class T>
Struct* as_structs(const Array<T>& flat, size_t count) {
  require_size(count * sizeof(Struct) / sizeof(T), flat);
  return reinterpret_cast<Struct*>(flat.data());
}

template <class T>
Index solve_blocks(Array2<const T> values, Doubles relative, Doubles absolute,
                   const StateArrays& state, Doubles origin, Doubles tol, Index max_steps,
                   bool polish, Array<Index> stats, Array<double> history, Index first,
                   Team* team) {
  const Index size = values.shape(0);
  const Stored<T> block{checked(values, size, size), relative.data(), absolute.data()};
  const Problems problems(state, size);
  const Index count = problems.size(), records = history.size() / 4 / std::max<Index>(count, 1);
  require_size(size, relative, absolute);
  require_size(problems.variables(), origin);
  require_size(count, tol);
  require(first >= 0, "an index is out of range");
  Stats* const each = as_structs<Stats>(stats, count);
  Record* const course = as_structs<Record>(history, count * records);
  GilReleased unlocked;

  Index capacity = 0;
  for (Index p = first; p < count; ++p) capacity = std::max(capacity, problems[p].size);
  using Clock = std::chrono::steady_clock;
  const auto due = Clock::now() + std::chrono::milliseconds(30);
  std::atomic<Index> taken{0};
  share(team, count - first, [&](Parts& parts) {
    if (taken && Clock::now() > due) return;
    BlockSolver<T> solver(block, size, capacity);
    for (Index p; parts.take(p);) {
      ++taken, p += first;
      const Goal goal{tol(p), max_steps, polish, course + p * records, records};
      if (problems[p].size && goal.tol < kInfinity<double>)
        solver.solve(problems[p], origin.data() + problems.start(p), goal, each[p]);
      if (Clock::now() > due) break;
    }
  });
  return first + taken;
}

void feasible(Array<double> beta, Doubles lower, Doubles upper, Indices offsets,
              Array2<const double> sums) {
  const Span at = checked(offsets, beta.size() + 1);
  const Index fixed = sums.shape(1), groups = std::max<Index>(fixed, 1);
  const auto wanted = checked(sums, (at.size - 1) / groups, fixed);
  require_size(beta.size(), lower, upper);
  GilReleased unlocked;
  for (Index g = 0; g + 1 < at.size; ++g)
    make_feasible(beta.data() + at[g], lower.data() + at[g], upper.data() + at[g],
                  at[g + 1] - at[g], fixed ? wanted[g / groups] + g % groups : nullptr);
}

std::pair<double, double> assess_all(const StateArrays& state, Array<double> table) {
  const Problems problems(state);
  Assessment* const found = as_structs<Assessment>(table, problems.size());
  GilReleased unlocked;
  double violation = 0, error = 0;
  for (Index p = 0; p < problems.size(); ++p) {
    const Assessment& own = found[p] = assess(problems[p]);
    const double share = own.objective_error ? own.objective_error / std::abs(own.dual) : 0;
    violation = std::max(violation, own.violation);
    error =
        std::isfinite(own.primal - own.dual + share) ? std::max(error, share) : kInfinity<double>;
  }
  return {violation, error};
}

double largest_violation(const StateArrays& state) { return max_violation(Problems(state).only()); }

void all_violations(const StateArrays& state, Array<double> out) {
  const Problems problems(state);
  require_size(problems.variables(), out);
  GilReleased unlocked;
  for (Index p = 0; p < problems.size(); ++p)
    kkt_violations(problems[p], out.data() + problems.start(p));
}

double floor_of(const StateArrays& state, Doubles diagonal, double roundoff,
                std::optional<Doubles> since) {
  const Problem p = Problems(state, diagonal.size()).only();
  if (since) require_size(p.size, *since);
  const auto k_ii = [&](Index i) { return diagonal(p.rows[i]); };
  return rounding_floor(p, k_ii, roundoff, since ? since->data() : nullptr);
}

void update_gradient(const StateArrays& state, Doubles sums, Doubles errors) {
  const Problem p = Problems(state, sums.size()).only();
  require_size(sums.size(), errors);
  GilReleased unlocked;
  subtract_product(p, sums.data(), errors.data());
}

void update_some(const StateArrays& state, Indices variables, Indices places, Doubles sums,
                 Doubles errors) {
  const Problem p = Problems(state).only();
  const Span own = checked(variables, p.size), at = checked(places, sums.size());
  require_size(sums.size(), errors), require_size(own.size, places);
  GilReleased unlocked;
  for (Index a = 0; a < own.size; ++a)
    subtract_sum(p.neg_gradient[own.ids[a]], p.error[own.ids[a]], sums(at.ids[a]),
                 errors(at.ids[a]));
}

Index active(const StateArrays& state) { return count_active(Problems(state).only()); }

template <class T>
auto as_array(const std::vector<T>& values) {
  return nb::ndarray<nb::numpy, const T, nb::ndim<1>>(values.data(), {values.size()})
      .cast(nb::rv_policy::copy);
}

// Keeps the state's arrays alive.
struct BoundWorkingSet : WorkingSet {
  BoundWorkingSet(const StateArrays& state, size_t order)
      : WorkingSet(Problems(state, order).only(), order), state(state), order(order) {}
  StateArrays state;
  size_t order;
};

nb::object choose(BoundWorkingSet& set, std::optional<Doubles> similarity) {
  require(set.wants_similarity() == similarity.has_value(), "a round was not begun");
  if (similarity) require_size(set.order, *similarity);
  const auto& rows = [&]() -> auto& {
    GilReleased unlocked;
    set.choose(similarity ? similarity->data() : nullptr);
    return set.take();
  }();
  return as_array(rows);
}

template <class T>
nb::object solve_chosen(BoundWorkingSet& set, Array2<const T> block, double tol, Index max_steps,
                        Array<Index> stats) {
  const auto values = checked(block, set.size(), set.size());
  Stats& own = *as_structs<Stats>(stats, 1);
  {
    GilReleased unlocked;
    set.solve(values, {tol, max_steps, false, nullptr, 0}, own);
  }
  if (!set.find_step()) return nb::none();
  return nb::make_tuple(as_array(set.columns()), as_array(set.weights()));
}

template <class T>
Index run_rounds(BoundWorkingSet& set, const Gram<T>& gram, Array2<T> block, double tol,
                 Index max_steps, std::tuple<Index, double, Index, double> budget,
                 Array<Index> stats, Team* team) {
  constexpr Index size = WorkingSet::kMostChosen;
  require(size_t(gram.points().size) == set.order, "the Gram is not the problem's");
  require(checked(block, size + 1, size + 1).stride >= block_stride(size),
          "the block is too small");
  Stats& own = *as_structs<Stats>(stats, 1);
  GilReleased unlocked;
  const Goal goal{tol, max_steps, false, nullptr, 0};
  const auto [rounds, values, max_active, seconds] = budget;
  return Rounds<T>(set, gram, block.data(), team)
      .run(goal, {rounds, values, max_active, seconds}, own);
}

void apply(BoundWorkingSet& set, Doubles sums, Doubles errors) {
  require_size(set.order, sums, errors);
  GilReleased unlocked;
  set.move();
  subtract_product(set.problem(), sums.data(), errors.data());
}

void descend(Doubles values, Array<const int32_t> rows, Indices starts, Doubles shifts,
             Doubles squared_norms, Indices order, double alpha, bool positive,
             Array2<double> iterates, Array<double> residual) {
  const size_t width = shifts.size(), stages = iterates.shape(0);
  const auto stage = checked(iterates, stages, width);
  const bool sparse = checked(starts, values.size() + 1).size > 0;
  require_size(checked(order, width).size, shifts, squared_norms);
  require(sparse ? starts.size() == width + 1 && rows.size() == values.size()
                 : values.size() == width * residual.size(),
          "the columns' arrays disagree in size");
  LassoDescent descent{shifts.data(), squared_norms.data(), order.data(), Index(width), alpha,
                       positive,      residual.data()};
  const SparseColumns scattered{values.data(), rows.data(), starts.data()};
  const DenseColumns dense{values.data(), Index(residual.size())};
  GilReleased unlocked;
  for (size_t s = 1; s < stages; ++s) {
    std::copy_n(stage[s - 1], width, stage[s]);
    sparse ? descent.sweep(scattered, stage[s]) : descent.sweep(dense, stage[s]);
  }
}

}  // namespace GRAMIAN_MODULE

void define_solvers(nb::module_& module) {
  define(module, "solve_blocks", solve_blocks<float>);
  define(module, "solve_blocks", solve_blocks<double>);
  define(module, "make_feasible", feasible);
  define(module, "assess", assess_all);
  define(module, "max_violation", largest_violation);
  define(module, "kkt_violations", all_violations);
  define(module, "rounding_floor", floor_of);
  define(module, "update_gradient", update_gradient);
  define(module, "update_some", update_some);
  define(module, "count_active", active);
  nb::class_<BoundWorkingSet>(module, "WorkingSet")
      .def("restart", [](BoundWorkingSet& set) { set.restart(); })
      .def("begin", [](BoundWorkingSet& set) { return set.begin(); })
      .def("choose", choose, nb::arg().none())
      .def("solve", solve_chosen<float>, nb::arg().noconvert(), nb::arg(), nb::arg(),
           nb::arg().noconvert())
      .def("solve", solve_chosen<double>, nb::arg().noconvert(), nb::arg(), nb::arg(),
           nb::arg().noconvert())
      .def("apply", apply)
      .def("run", run_rounds<float>)
      .def("run", run_rounds<double>);
  module.attr("MAX_WORKING_SET") = WorkingSet::kMostChosen;
  define(
      module, "new_working_set",
      +[](const StateArrays& state, size_t order) { return new BoundWorkingSet(state, order); });
  define(module, "descend", descend);
}

}  // namespace gramian
