// The Gram whose values are computed in tiles, whenever they are needed.
#pragma once

#include <numeric>

#include "gram.hpp"
#include "products.hpp"

namespace gramian {

// `KDLeaves` in Python. Without `of`, every column is near every row.
struct Leaves {
  const uint16_t* of = nullptr;  // for each point
  Matrix<const float> far{};     // a bound on the values between two leaves, or zero if near
  Index count = 0;
};

template <class T>
class TiledGram : public Gram<T> {
 public:
  // K among the request's rows. Of the bounds, only those that are known for each point count.
  TiledGram(Request<T> request, RowBounds known, Leaves leaves)
      : request_(std::move(request)), known_(known), leaves_(leaves) {}

  Span points() const override { return request_.rows; }
  Index all_points() const override { return request_.right[0].rows; }

  void block(Span points, Matrix<T> out, Team* team) const override {
    Request<T> request = request_;
    request.rows = request.columns = points;
    store_mirrored(request, out, {0, points.size}, points.size, team);
  }

  void multiply(const GramProduct& product, Team* team,
                const Team::SerialTask& serial) const override {
    const Runs runs(product.rows.size, serial ? kFewRows : kRowsWorthPacking, kTileRows, team);
    const ByLeaf sorted = leaves_.of ? sort_by_leaf(product) : ByLeaf{};
    const auto task = [&](Parts& parts) {
      Worker worker(*this, product);
      for (Index part; parts.take(part);)
        if (leaves_.of)
          worker.sum_near(part, sorted);
        else
          worker.sum(product.rows.part(runs[part].begin, runs[part].end), product.columns,
                     product.weights, 0);
    };
    share(team, leaves_.of ? leaves_.count : runs.size(), task, serial);
  }

 private:
  // Short runs leave a share to a thread that comes late.
  static constexpr Index kFewRows = 500;

  struct ByLeaf {
    std::vector<Index> rows, starts;
    std::vector<uint16_t> of_column;
  };

  ByLeaf sort_by_leaf(const GramProduct& product) const {
    const auto [rows, count] = product.rows;
    const auto leaf_of = [&](Index row) { return leaves_.of[request_.rows.ids[row]]; };
    ByLeaf sorted{std::vector<Index>(count), std::vector<Index>(leaves_.count + 2), {}};
    for (Index r = 0; r < count; ++r) ++sorted.starts[leaf_of(rows[r]) + 2];
    std::partial_sum(sorted.starts.begin(), sorted.starts.end(), sorted.starts.begin());
    for (Index r = 0; r < count; ++r) sorted.rows[sorted.starts[leaf_of(rows[r]) + 1]++] = rows[r];
    for (Index c = 0; c < product.columns.size; ++c)
      sorted.of_column.push_back(leaves_.of[product.columns.ids[c]]);
    return sorted;
  }

  // One thread's part in a product.
  class Worker {
   public:
    Worker(const TiledGram& gram, const GramProduct& product)
        : gram_(gram), product_(product), request_(gram.request_), interpreter_(request_) {}

    // `skipped` bounds the terms that are left out.
    void sum(Span rows, Span columns, const double* weights, double skipped) {
      points_.resize(rows.size), sums_.assign(rows.size, 0), errors_.assign(rows.size, skipped);
      for (Index r = 0; r < rows.size; ++r) points_[r] = gram_.request_.rows.ids[rows.ids[r]];
      request_.rows = {points_.data(), rows.size}, request_.columns = columns;
      const RowBounds bounds{errors_.data(), gram_.known_.relative, gram_.known_.absolute};
      if (columns.size)
        BoundedSums<T>(request_, {{weights, 0}, {sums_.data(), 1}, 1}, bounds)
            .add(interpreter_, {0, rows.size}, {0, columns.size});
      for (Index r = 0; r < rows.size; ++r)
        product_.sums[rows.ids[r]] = sums_[r], product_.errors[rows.ids[r]] = errors_[r];
    }

    // A leaf's rows meet only the columns that are near.
    void sum_near(Index leaf, const ByLeaf& sorted) {
      const Index begin = sorted.starts[leaf], count = sorted.starts[leaf + 1] - begin;
      if (!count) return;
      const auto [columns, width] = product_.columns;
      near_.resize(width), weights_.resize(width);
      const float* const far = gram_.leaves_.far[leaf];
      Index found = 0;
      double skipped = 0;
      for (Index c = 0; c < width; ++c) {
        const double bound = far[sorted.of_column[c]], weight = product_.weights[c];
        near_[found] = columns[c], weights_[found] = weight;
        found += bound == 0, skipped += bound * std::abs(weight);
      }
      sum({&sorted.rows[begin], count}, {near_.data(), found}, weights_.data(), skipped);
    }

   private:
    const TiledGram& gram_;
    const GramProduct& product_;
    Request<T> request_;
    Interpreter<T> interpreter_;
    std::vector<Index> points_, near_;
    std::vector<double> weights_, sums_, errors_;
  };

  const Request<T> request_;
  const RowBounds known_;
  const Leaves leaves_;
};

}  // namespace gramian
