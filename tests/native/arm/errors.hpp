// Collects the worst error of each check, as a multiple of what rounding may explain.
#pragma once

#include <cmath>
#include <cstdio>
#include <map>
#include <random>
#include <string>
#include <vector>

using Doubles = std::vector<double>;

class Errors {
 public:
  void compare(const std::string& check, double found, double wanted, double allowed = 0) {
    const double error = found == wanted ? 0 : std::abs(found - wanted) / allowed;
    worst_[check] = std::isnan(error) ? INFINITY : std::max(worst_[check], error);
  }

  void print() const {
    for (const auto& [check, error] : worst_) std::printf("%s: %g\n", check.c_str(), error);
  }

 private:
  std::map<std::string, double> worst_;
};

template <class T>
std::string in_precision(const std::string& check) {
  return check + (sizeof(T) == 4 ? ", float32" : ", float64");
}

// In [0, 1), exact in float32, and zero but for the share `density`.
inline Doubles random_values(size_t count, double density = 1) {
  static std::mt19937 bits(0);
  const auto draw = [] { return std::ldexp(bits() >> 8, -24); };
  Doubles values(count);
  for (double& value : values) value = draw() < density ? draw() : 0;
  return values;
}
