from pathlib import Path

import numpy as np
import pandas as pd

import gramian
from gramian import kernels as k

FILE = Path(__file__).parent / "version-1" / "every_kernel.gramian"
TABLE = pd.DataFrame({"seq": ["abba", "bab", "äb"], "x": [0.1, 0.7, 0.4], "y": [1.0, 0.0, 0.5]})
KERNEL = (
    k.Spectrum(2).normalized().on("seq")
    + (k.Gaussian(sigma=[1, 2]) * k.Matern(2, 0.5) + 1).on(["x", "y"])
    + (0.5 * k.Periodic(2, 3) + k.Intersection() ** 2 + k.Tanimoto().exp()).on(slice(1, 3))
)


def test_a_file_of_the_first_version_keeps_its_meaning():
    stored, fresh = gramian.load(FILE), gramian.SVR(kernel=KERNEL).fit(TABLE, [1, 2, 0])
    rows = TABLE.assign(seq=["ab", "", "xäba"], x=[0.0, 0.2, 3.0])
    assert stored.kernel == KERNEL
    np.testing.assert_allclose(stored.predict(rows), fresh.predict(rows), atol=1e-7)
