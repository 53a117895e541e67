import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from gramian import kernels
from gramian._auto.spec import named_columns, on_features, width_name
from gramian._tables.encoding import Encoding
from gramian._tables.schema import Declarations, infer_schema
from gramian._tables.table import as_table
from gramian.kernels import Gaussian, Linear, Spectrum

rng = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {
        "x": rng.normal(size=20),
        "seq": ["".join(rng.choice(list("ACGT"), 30)) for _ in range(20)],
        "z": rng.normal(size=20),
    }
)


def moved(kernel, frame=FRAME):
    values = infer_schema(
        as_table(frame, frame.columns), Declarations(in_kernel=named_columns(kernel))
    )
    encoding = Encoding.fit(values[np.arange(10)], None)
    return on_features(kernel, encoding), encoding.matrix(values)


@pytest.mark.parametrize(
    "kernel",
    [
        Spectrum(5).on("seq"),
        Spectrum(3).normalized().on("seq") + 2 * Gaussian(),
        Spectrum(2).on("seq") * Spectrum(4).on("seq") + Gaussian([1, 9]).on(["z", "x"]),
        (Linear().on(0) + Spectrum(1).on("seq")).on(["z", "seq"]),
    ],
    ids=repr,
)
def test_the_kernel_keeps_its_values_on_new_rows(kernel):
    on_matrix, X = moved(kernel)
    assert_allclose(on_matrix(X, X[:10]), kernel(FRAME, FRAME[:10]), rtol=1e-9)


def test_a_name_stands_for_all_of_a_columns_features():
    frame = pd.DataFrame({"x": FRAME["x"], "Colour": ["red", "blue"] * 10})
    kernel, X = moved(Linear().on("colour"), frame)
    assert kernel(X[:3]).tolist() == [[1, 0, 1], [0, 1, 0], [1, 0, 1]]


@pytest.mark.parametrize(
    ("kernel", "message"),
    [(Spectrum(3), "needs the name of one column"), (Spectrum(3).on("sek"), "Did you mean 'seq'")],
)
def test_a_sequence_must_be_named(kernel, message):
    with pytest.raises(ValueError, match=message):
        moved(kernel)


class Cauchy(kernels.Kernel):
    rate: float = kernels.parameter(1, role="inverse_width")

    def _formula(self, x):
        return 1 / (1 + self.rate * x.squared_distance())


@pytest.mark.parametrize(
    ("kernel", "name"),
    [
        (Cauchy(), "rate"),
        (kernels.Gaussian([1, 2]), "gamma"),
        (kernels.Polynomial(), "gamma"),
        (kernels.Sigmoid(), "gamma"),
        (kernels.ChiSquared(), "gamma"),
        (kernels.Matern(), "length_scale"),
        (kernels.Periodic(), None),
        (kernels.Spectrum(), None),
        (2 * kernels.Gaussian(), None),
    ],
    ids=repr,
)
def test_the_width_that_is_left_to_the_data_follows_from_a_kernels_definition(kernel, name):
    assert width_name(kernel) == name
