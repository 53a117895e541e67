// The functions that compute kernel values and products with them.
#include "binding.hpp"
#include "gradient.hpp"
#include "linear.hpp"
#include "stored.hpp"
#include "tiled_gram.hpp"

namespace gramian {
namespace {

using Program = std::vector<std::tuple<int, int, int, int, int, double, double>>;
template <class T>
using Tables = std::vector<std::tuple<Array<const T>, Array<const int32_t>, Indices, Array<const T>,
                                      Index, double, bool, double, double>>;

template <class T>
using Callbacks = std::vector<Array2<const T>>;
using Bounds = std::optional<std::pair<Array<double>, std::optional<std::pair<Doubles, Doubles>>>>;

// The overloads below would hide those of binding.hpp.
using gramian::checked;

RowBounds checked(const Bounds& bounds, const Indices& rows) {
  if (!bounds) return {};
  const auto& [errors, known] = *bounds;
  require_size(rows.size(), errors);
  if (!known) return {errors.data(), nullptr, nullptr};
  require_size(known->first.size(), known->second);
  checked(rows, known->first.size());
  return {errors.data(), known->first.data(), known->second.data()};
}

template <class T>
std::pair<std::vector<Table<T>>, Span> checked(const Tables<T>& tables, const Indices& ids) {
  const size_t points = tables.empty() ? SIZE_MAX : std::get<3>(tables[0]).size();
  std::vector<Table<T>> result;
  for (const auto& [values, features, starts, norms, width, unit, indicators, input_error,
                    offset_error] : tables) {
    const bool sparse = starts.size() > 0;
    require(norms.size() == points && (!sparse || starts.size() == points + 1) &&
                values.size() == (sparse ? features.size() : points * width),
            "a table's arrays disagree in size");
    result.push_back({values.data(), features.data(), sparse ? starts.data() : nullptr,
                      norms.data(), Index(points), width, unit, indicators, input_error,
                      offset_error});
  }
  return {result, checked(ids, points)};
}

template <class T>
Request<T> checked(const Program& program, const Tables<T>& left, const Indices& rows,
                   const Tables<T>& right, const Indices& columns, const Callbacks<T>& callbacks,
                   size_t callback_bounds = 0) {
  Request<T> request;
  std::tie(request.left, request.rows) = checked<T>(left, rows);
  std::tie(request.right, request.columns) = checked<T>(right, columns);
  require(!program.empty() && left.size() == right.size(), "a program does not match its tables");
  for (size_t t = 0; t < left.size(); ++t)
    require(request.left[t].width == request.right[t].width &&
                !request.left[t].starts == !request.right[t].starts &&
                request.left[t].unit == request.right[t].unit,
            "the left and right tables differ in layout");
  for (const auto& block : callbacks)
    request.callbacks.push_back(checked(block, rows.size(), columns.size()));
  for (const auto& [op, table, target, first, second, a, b] : program) {
    const size_t tables =
        Op(op) == Op::kCallback ? callbacks.size() + callback_bounds : left.size();
    require(size_t(table) < tables || Op(op) > Op::kCallback,
            "a program does not match its tables");
    request.program.push_back({Op(op), table, target, first, second, a, b});
  }
  return request;
}

template <class T>
void store(const Program& program, const Tables<T>& left, Indices rows, const Tables<T>& right,
           Indices columns, const Callbacks<T>& callbacks, std::optional<Array2<T>> out,
           std::optional<Array2<T>> transposed, Indices slots, Team* team) {
  const Request<T> request = checked<T>(program, left, rows, right, columns, callbacks);
  Matrix<T> direct{}, mirrored{};
  if (out) direct = checked(*out, rows.size(), columns.size());
  if (transposed) {
    mirrored = checked(*transposed, transposed->shape(0), rows.size());
    require_size(checked(slots, transposed->shape(0)).size, columns);
  }
  GilReleased unlocked;
  store_tiles(request, direct, mirrored, slots.data(), team);
}

template <class T>
void store_square(const Program& program, const Tables<T>& tables, Indices rows, Array2<T> out,
                  Index begin, Index end, Index height, Team* team) {
  const Request<T> request = checked<T>(program, tables, rows, tables, rows, {});
  const auto square = checked(out, rows.size(), rows.size());
  require(0 <= begin && end <= request.rows.size, "an index is out of range");
  GilReleased unlocked;
  store_mirrored(request, square, {begin, end}, height, team);
}

template <class T>
void product(const Program& program, const Tables<T>& left, Indices rows, const Tables<T>& right,
             Indices columns, const Callbacks<T>& callbacks, Array2<const double> weights,
             Array2<double> sums, Bounds bounds, Team* team) {
  const Request<T> request = checked<T>(program, left, rows, right, columns, callbacks);
  const size_t outputs = weights.shape(0);
  const auto in = checked(weights, outputs, columns.size());
  const auto out = checked(sums, rows.size(), outputs);
  const RowBounds found = checked(bounds, rows);
  GilReleased unlocked;
  sum_tiles(request, {in, out, Index(outputs)}, found, team);
}

template <class T>
void product_in_pieces(const Program& program, const Tables<T>& left, Indices rows,
                       const Tables<T>& right, Indices columns, Array2<const double> weights,
                       Array2<double> sums, Bounds bounds, Indices row_offsets,
                       Indices column_offsets, Team* team) {
  const Request<T> request = checked<T>(program, left, rows, right, columns, {});
  const Index outputs = weights.shape(0);
  const WeightedSum weighted_sum{checked(weights, outputs, columns.size()),
                                 checked(sums, rows.size(), outputs), outputs};
  const Span down = checked(row_offsets, rows.size() + 1),
             across = checked(column_offsets, columns.size() + 1);
  require_size(row_offsets.size(), column_offsets);
  const RowBounds found = checked(bounds, rows);
  GilReleased unlocked;
  sum_pieces(request, weighted_sum, found, down, across, team);
}

template <class T>
void two_way_product(const Program& program, const Tables<T>& left, Indices rows,
                     const Tables<T>& right, Indices columns, const Callbacks<T>& callbacks,
                     Array2<const double> weights, Array2<double> sums,
                     Array2<const double> back_weights, Array2<double> back_sums) {
  const Request<T> request = checked<T>(program, left, rows, right, columns, callbacks);
  const Index outputs = weights.shape(0), height = rows.size(), width = columns.size();
  const WeightedSum forward{checked(weights, outputs, width), checked(sums, height, outputs),
                            outputs};
  const WeightedSum back{checked(back_weights, outputs, height), checked(back_sums, outputs, width),
                         outputs};
  GilReleased unlocked;
  sum_tiles_both_ways(request, forward, back);
}

using LeafArrays = std::optional<std::pair<Array<const uint16_t>, Array2<const float>>>;

template <class T>
Gram<T>* new_gram(const Program& program, const Tables<T>& tables, Indices points,
                  std::optional<std::pair<Doubles, Doubles>> known, LeafArrays leaves) {
  // Keeps the arrays alive.
  struct Bound : TiledGram<T> {
    using TiledGram<T>::TiledGram;
    std::tuple<Tables<T>, Indices, decltype(known), LeafArrays> arrays;
  };
  Request<T> request = checked<T>(program, tables, points, tables, points, {});
  const Index count = request.right[0].rows;
  RowBounds bounds{};
  if (known) {
    require_size(count, known->first, known->second);
    bounds = {nullptr, known->first.data(), known->second.data()};
  }
  Leaves own;
  if (leaves) {
    const auto& [of, far] = *leaves;
    require_size(count, of);
    own = {of.data(), checked(far, far.shape(0), far.shape(0)), Index(far.shape(0))};
    require(*std::max_element(own.of, own.of + count) < own.count, "an index is out of range");
  }
  auto* gram = new Bound(std::move(request), bounds, own);
  gram->arrays = {tables, points, known, leaves};
  return gram;
}

template <class T>
void multiply(const Gram<T>& gram, Indices rows, Indices columns, Doubles weights,
              Array<double> sums, Array<double> errors, Team* team) {
  const Span down = checked(rows, gram.points().size), across = checked(columns, gram.all_points());
  require_size(across.size, weights), require_size(gram.points().size, sums, errors);
  GilReleased unlocked;
  gram.multiply({down, across, weights.data(), sums.data(), errors.data()}, team);
}

void gradient(const Program& program, const Tables<double>& tables, Indices rows, Indices columns,
              const Callbacks<double>& callbacks, Array2<const double> weights,
              Array<double> by_coefficient, const std::vector<Array2<double>>& by_point) {
  const auto request = checked<double>(program, tables, rows, tables, columns, callbacks);
  const size_t points = weights.shape(0);
  require_size(2 * program.size(), by_coefficient);
  checked(rows, points), checked(columns, points);
  require_size(tables.size(), by_point);
  for (size_t s = 0; s < program.size(); ++s)
    require(size_t(request.program[s].target) == s, "a gradient needs the values of all steps");
  GradientSums sums{by_coefficient.data(), {}};
  for (size_t t = 0; t < tables.size(); ++t) {
    const Table<double>& table = request.right[t];
    require(!by_point[t].size() || !table.starts, "only dense points have a gradient");
    sums.by_point.push_back(by_point[t].size() ? checked(by_point[t], table.rows, table.width)
                                               : Matrix<double>{});
  }
  const auto lower = checked(weights, points, points);
  GilReleased unlocked;
  ReverseSweep sweep(request, lower, sums);
  for (Index c = 0; c < request.columns.size; c += kTileColumns) sweep.add_strip(c);
}

template <class T>
void bound_values(const Program& program, const Tables<T>& left, Indices rows,
                  const Tables<T>& right, Indices columns, Array<const T> callbacks,
                  std::optional<Array<double>> relative, Array<double> absolute) {
  const Request<T> request = checked<T>(program, left, rows, right, columns, {}, callbacks.size());
  require_size(rows.size(), relative.value_or(absolute), absolute);
  GilReleased unlocked;
  value_errors(request, {callbacks.data(), callbacks.data() + callbacks.size()},
               relative ? relative->data() : nullptr, absolute.data());
}

template <class T>
void stored_product(Array2<const T> values, Doubles relative, Doubles absolute, Indices rows,
                    Doubles weights, Array<double> sums, Array<double> errors, Team* team) {
  const Stored<T> stored{checked(values, values.shape(0), sums.size()), relative.data(),
                         absolute.data()};
  require_size(checked(rows, values.shape(0)).size, weights);
  require_size(sums.size(), relative, absolute, errors);
  GilReleased unlocked;
  const Runs runs(sums.size(), sums.size(), 64, team);
  share(team, runs.size(), [&](Parts& parts) {
    for (Index run; parts.take(run);)
      sum_rows(stored, rows.data(), weights.data(), rows.size(), runs[run], sums.data(),
               errors.data());
  });
}

void linear_product(const Tables<double>& tables, Indices rows, Indices columns, Doubles weights,
                    Array<double> sums, Array<double> errors, Indices row_offsets,
                    Indices column_offsets, Team* team) {
  require(tables.size() == 1, "a linear kernel has one table");
  const Table<double> table = checked<double>(tables, rows).first[0];
  const Span all_rows{rows.data(), Index(rows.size())}, all_columns = checked(columns, table.rows);
  const Span down = checked(row_offsets, rows.size() + 1),
             across = checked(column_offsets, columns.size() + 1);
  require_size(rows.size(), sums, errors);
  require_size(columns.size(), weights);
  require_size(row_offsets.size(), column_offsets);
  GilReleased unlocked;
  LinearProduct multiply(table);
  for (Index p = 0; p + 1 < down.size; ++p)
    if (down[p] < down[p + 1])
      multiply(all_rows.part(down[p], down[p + 1]), all_columns.part(across[p], across[p + 1]),
               weights.data() + across[p], sums.data() + down[p], errors.data() + down[p], team);
}

// Writes the non-zeros of a dense matrix in CSR order. The outputs have one place to spare,
// which lets the loop run without a branch.
void compress(Array2<const double> dense, Array<double> values, Array<int32_t> features) {
  const auto matrix = checked(dense, dense.shape(0), dense.shape(1));
  require_size(values.size(), features);
  const Index rows = dense.shape(0), width = dense.shape(1), room = values.size();
  double* value = values.data();
  int32_t* feature = features.data();
  GilReleased unlocked;
  for (Index r = 0, at = 0; r < rows; ++r)
    for (Index k = 0; k < width && at < room; ++k) {
      value[at] = matrix[r][k];
      feature[at] = int32_t(k);
      at += matrix[r][k] != 0;
    }
}

// Rows of `words` are padded with zeros, to a multiple of eight features.
double pack_bytes(Array2<const double> dense, double unit, Array2<int32_t> words,
                  Array<double> norms) {
  const Index count = norms.size(), width = dense.shape(1);
  const auto in = checked(dense, count, width);
  const auto out = checked(words, count, round_up(width, 8) / kFeaturesPerWord);
  GilReleased unlocked;
  double worst = 0, error;
  for (Index r = 0; r < count; ++r) {
    std::tie(error, norms(r)) = to_bytes(in[r], width, unit, out[r]);
    worst = std::max(worst, error);
  }
  return worst;
}

// Sums of squares between consecutive `starts`, in float64 and in an order fixed for each row.
template <class T>
void squared_norms(Array<const T> values, Indices starts, Array<double> norms) {
  const Span start = checked(starts, values.size() + 1);
  require_size(norms.size() + 1, starts);
  GilReleased unlocked;
  for (Index r = 0; r + 1 < start.size; ++r) {
    constexpr int kSums = 16;
    double sums[kSums] = {};
    const T *x = values.data() + start[r], *const end = values.data() + start[r + 1];
    for (; end - x >= kSums; x += kSums)
      for (int lane = 0; lane < kSums; ++lane) sums[lane] += double(x[lane]) * x[lane];
    for (int lane = 0; lane < end - x; ++lane) sums[lane] += double(x[lane]) * x[lane];
    for (int half = kSums / 2; half; half /= 2)
      for (int lane = 0; lane < half; ++lane) sums[lane] += sums[lane + half];
    norms(r) = sums[0];
  }
}

template <class T>
void define_typed(nb::module_& module) {
  nb::class_<Gram<T>>(module, sizeof(T) == 4 ? "Gram32" : "Gram64");
  define(module, "multiply", multiply<T>);
  define(module, "new_gram", new_gram<T>);
  define(module, "store", store<T>);
  define(module, "store_square", store_square<T>);
  define(module, "product", product<T>);
  define(module, "product_in_pieces", product_in_pieces<T>);
  define(module, "two_way_product", two_way_product<T>);
  define(module, "value_errors", bound_values<T>);
  define(module, "stored_product", stored_product<T>);
  define(module, "squared_norms", squared_norms<T>);
}

}  // namespace

void define_tiles(nb::module_& module) {
  define_typed<float>(module);
  define_typed<double>(module);
  define(module, "gradient", gradient);
  define(module, "linear_product", linear_product);
  define(module, "pack_bytes", pack_bytes);
  define(module, "compress", compress);
  module.attr("FAST_BYTES") = has_fast_bytes();
  module.attr("FEATURES_PER_WORD") = kFeaturesPerWord;
}

}  // namespace gramian
