// K among some points, as the decomposition method needs it: blocks, and products with few columns.
#pragma once

#include "metrics.hpp"
#include "team.hpp"

namespace gramian {

// sums[r] = Σ weights[c]·k(point of r, columns[c]) for some rows r, and errors[r] bounds its error.
struct GramProduct {
  Span rows, columns;
  const double* weights;
  double *sums, *errors;
};

// Each instruction set's module binds classes of its own.
inline namespace GRAMIAN_MODULE {

template <class T>
class Gram {
 public:
  virtual ~Gram() = default;

  // Each row's point, and how many there are to choose from.
  virtual Span points() const = 0;
  virtual Index all_points() const = 0;

  // out = K among these points.
  virtual void block(Span points, Matrix<T> out, Team* team) const = 0;

  // The team starts on the product while this thread runs the `serial` task.
  virtual void multiply(const GramProduct& product, Team* team,
                        const Team::SerialTask& serial = {}) const = 0;
};

}  // namespace GRAMIAN_MODULE
}  // namespace gramian
