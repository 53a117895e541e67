"""Gradients by the parameters and by the points, against finite differences."""

import numpy as np
import pytest
from scipy import sparse

from gramian import kernels as k
from gramian._engine.binding import bind
from gramian._engine.gradient import gradient
from gramian._runtime.thread_pool import ThreadPool
from tests.kernels.test_contract import cases, points


class Everything(k.Kernel):
    a: float = k.parameter(0.7)
    b: float = k.parameter(1.3)

    def _formula(self, x):
        r, u = x.distance() / np.sqrt(self.a), x.scaled(self.b).dot()
        wave = np.cos(self.b * r) * np.sin(u - self.a)
        return wave + self.a**r / (1 + r * r) + (2 + u**2) ** -self.b


def more_cases(width):
    own = np.linspace(0.5, 2, width)
    return {name: kernel for name, (kernel, _) in cases(width).items()} | {
        "every operation": Everything(),
        "equal numbers": k.Gaussian(2) + k.Gaussian(2) * k.Matern(own) + k.Matern(own, 0.5),
        "normalized widths": (k.Polynomial(2, own) + k.Gaussian(0.3)).normalized().on(slice(None)),
    }


def weights_for(count):
    W = np.random.default_rng(1).normal(size=(count, count))
    return W + W.T, np.tril(W + W.T) + np.triu(np.full_like(W, np.nan), 1)


def slope(function, step=1e-6):
    return (function(step) - function(-step)) / (2 * step)


@pytest.mark.parametrize("name", more_cases(4))
@pytest.mark.parametrize("shape", [(150, 4, 0.8), (30, 20, 0.5), (25, 600, 0.01)], ids=str)
def test_the_gradient_by_each_parameter(name, shape):
    X, (W, lower) = sparse.csr_array(points(*shape)), weights_for(shape[0])
    expr, symbols = more_cases(shape[1])[name]._trace(shape[1])
    found = gradient(expr, symbols.values, X, lower, ThreadPool(1)).by_value
    for place, (value, (owner, key, _)) in enumerate(
        zip(symbols.values, symbols.owners, strict=True)
    ):
        if value is None or owner._parameters[key].role == "fixed":
            continue
        direction = value * np.cos(np.arange(np.size(value))).reshape(np.shape(value))

        def total(step, place=place, direction=direction):
            values = list(symbols.values)
            values[place] = values[place] + step * direction
            return (W * bind(expr, values, X, X).matrix()).sum()

        assert np.sum(found[place] * direction) == pytest.approx(slope(total), 1e-6, 1e-6), key


@pytest.mark.parametrize("name", [name for name in more_cases(4) if "python" not in name])
def test_the_gradient_by_the_points(name, loops):
    rng, kernel = np.random.default_rng(0), more_cases(14)[name]
    X, direction, (W, lower) = 0.1 + rng.random((131, 14)), rng.random((131, 14)), weights_for(131)
    expr, symbols = kernel._trace(14)
    found = gradient(expr, symbols.values, X, lower, ThreadPool(1), by_input=True).by_input
    wanted = slope(lambda step: (W * kernel(X + step * direction)).sum(), 1e-7)
    assert (found * direction).sum() == pytest.approx(wanted, 1e-5, 1e-4)


@pytest.mark.parametrize("part", [k.Linear(), k.FromFunction(lambda A, B: A @ B.T)], ids=["", "f"])
def test_no_bit_depends_on_the_threads(part):
    X, (W, lower) = np.random.default_rng(0).random((1100, 3)), weights_for(1100)
    expr, symbols = (k.Matern([1, 2, 3]) + 2 * part)._trace(3)
    one, three = (gradient(expr, symbols.values, X, lower, ThreadPool(n)) for n in (1, 3))
    assert all(map(np.array_equal, one.by_value, three.by_value))
    assert one.by_value[2] == pytest.approx((W * (X @ X.T)).sum())


@pytest.mark.parametrize("name", ["python function", "python weighted"])
def test_python_code_has_no_gradient_by_the_points(name):
    expr, symbols = more_cases(4)[name]._trace(4)
    with pytest.raises(ValueError, match="no gradient by the"):
        gradient(expr, symbols.values, np.ones((2, 4)), np.eye(2), ThreadPool(1), by_input=True)


def test_points_that_would_be_compressed_have_a_gradient_too():
    rng, kernel = np.random.default_rng(0), k.Gaussian(0.1)
    X, (W, lower) = np.eye(100)[rng.integers(0, 100, 500)] - 0.01, weights_for(500)
    direction, (expr, symbols) = rng.random(X.shape), kernel._trace(100)
    found = gradient(expr, symbols.values, X, lower, ThreadPool(1), by_input=True).by_input
    wanted = slope(lambda step: (W * kernel(X + step * direction)).sum())
    assert (found * direction).sum() == pytest.approx(wanted, 1e-5, 1e-4)
