"""Tests of Mercer's condition: that a kernel is symmetric and positive semidefinite."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gramian._engine.binding import bind
from gramian._engine.callback import checked_result
from gramian._runtime.threads import interruptibly
from gramian._types import Floats, Indices, Matrix
from gramian.kernels._kernel import Kernel, has_parameters

# A kernel's values may be this many roundings off: expanded distances lose a few digits.
FLOAT32_ROUNDINGS, FLOAT64_ROUNDINGS = 10, 1e5
SAMPLE_ROWS = 200
# Two values may differ by this share of their scale. Expanded distances in float32 come near it.
SYMMETRY_TOLERANCE = 1e-4
# A matrix is compared with its transpose in squares of this side, which stay in cache.
TILE = 128
# A function is tried on about this many pairs of rows, and on each row with this many others.
PAIRS, LEAST_PARTNERS = 1 << 17, 4


@dataclass(frozen=True, eq=False)
class MercerCheck:
    """What one Gram matrix K says about a kernel.

    Attributes
    ----------
    valid : bool
        Whether K is symmetric and positive semidefinite, to rounding.
    min_eigenvalue : float
        The smallest eigenvalue of K, or of its symmetric part.
    witness : array or None
        A unit vector v with vᵀKv < 0, if there is one beyond rounding.
    symmetric : bool
        Whether K equals its transpose, to rounding.
    """

    valid: bool
    min_eigenvalue: float
    witness: Floats | None = field(repr=False)
    symmetric: bool

    def __bool__(self) -> bool:
        return self.valid


def check_mercer(kernel: Any, X: Any = None) -> MercerCheck:
    """Test whether a kernel's Gram matrix on `X` is symmetric and positive semidefinite.

    A sample can refute a kernel, but never prove it. The test takes time in the cube of the rows.

    Parameters
    ----------
    kernel : Kernel, callable or array of shape (n, n)
        A kernel, a function `f(X, Y)` that returns a block, a function `f(x, z)` of two single
        rows, or a Gram matrix itself.
    X : array, sparse matrix, data frame or sequence of strings
        The sample, unless `kernel` is a matrix.

    Returns
    -------
    MercerCheck
        With `valid`, `min_eigenvalue`, `symmetric` and `witness`: a v with vᵀKv < 0, or None.

    Examples
    --------
    >>> from gramian.kernels import Gaussian, Sigmoid
    >>> check_mercer(Gaussian(), [[1], [2]]).valid
    True
    >>> v = check_mercer(Sigmoid(), [[1], [2]]).witness
    >>> bool(v @ Sigmoid()([[1], [2]]) @ v < 0)
    True
    """
    if callable(kernel) == (X is None):
        raise ValueError("check_mercer takes a kernel and a sample X, or a Gram matrix alone.")
    if isinstance(X, list | tuple) and (array := np.asarray(X)).dtype.kind in "biuf":
        X = array.astype(float)
    given = _gram_matrix(kernel, X) if callable(kernel) else kernel
    given = np.asarray(given.toarray() if hasattr(given, "toarray") else given)
    if given.ndim != 2 or not 0 < len(given) == given.shape[1]:
        raise ValueError(
            f"A Gram matrix is square and not empty, but this has shape {given.shape}."
        )
    K = checked_result(given, given.shape, "kernel")
    single = given.dtype == np.float32
    rounding = float(np.finfo(np.float32 if single else float).eps)
    rounding *= FLOAT32_ROUNDINGS if single else FLOAT64_ROUNDINGS
    # With a unit diagonal, a few large rows cannot hide a fault among the small ones.
    sizes = np.sqrt(np.abs(K.diagonal()))
    sizes[sizes == 0] = sizes.max() or np.sqrt(np.abs(K).max()) or 1
    scaled = K / sizes / sizes[:, None]
    symmetric = bool(np.abs(scaled - scaled.T).max() <= rounding * np.abs(scaled).max())
    spectrum, vectors = interruptibly(np.linalg.eigh, scaled / 2 + scaled.T / 2)
    # Errors in the values add up like noise, and the solver's own grow with the largest eigenvalue.
    slack = rounding * np.sqrt(len(K)) + 10 * np.finfo(float).eps * len(K) * spectrum[-1]
    witness = None
    if spectrum[0] < -slack:
        witness = vectors[:, 0] / sizes
        witness /= np.linalg.norm(witness)
    lowest = float(interruptibly(np.linalg.eigvalsh, K / 2 + K.T / 2)[0])
    return MercerCheck(symmetric and witness is None, lowest, witness, symmetric)


def _gram_matrix(function: Any, X: Any) -> Any:
    """From a function of two blocks, or of two rows. Many give a number for rows and take both."""
    if has_parameters(function) or hasattr(X, "tocsr") or not len(X):
        return function(X, X)
    rows = X.to_numpy() if hasattr(X, "to_numpy") else X
    first = _attempt(lambda: [function(rows[0], row) for row in rows])
    if first.shape not in ((len(rows),), (len(rows), 1)):
        return function(X, X)
    # On a square X, a function such as `x @ z` returns a matrix of the right shape too.
    block = _attempt(lambda: function(X, X))
    if block.shape == (len(rows), len(rows)) and np.allclose(block[0], first.ravel(), atol=0):
        return block
    return np.reshape([[function(x, z) for z in rows] for x in rows], (len(rows), len(rows)))


def _attempt(compute: Callable[[], Any]) -> NDArray[Any]:
    """The result, or nothing if the function does not take its arguments in this form."""
    try:
        with np.errstate(all="ignore"):
            return np.asarray(compute())
    except Exception:
        return np.empty(0)


def is_not_psd(kernel: Kernel, points: Matrix) -> bool:
    """Whether a part that a user wrote fails `check_mercer` on a sample of the rows."""
    count = points.shape[0]
    rows = np.arange(min(count, SAMPLE_ROWS))
    sample, symbols = points[rows * count // len(rows)], kernel._trace(points.shape[1])[1]
    programs = (bind(part, symbols.values, sample, sample) for part in symbols.unproven)
    blocks = (checked_result(own.matrix(), own.shape, "kernel") for own in programs)
    # A function may well have computed in float32.
    return not all(check_mercer((K / (np.abs(K).max() or 1)).astype(np.float32)) for K in blocks)


def require_symmetric_matrix(K: Matrix, who: str) -> None:
    """Compare every entry of a square matrix with its mirror image."""
    rows, diagonal = np.arange(K.shape[0]), K.diagonal()
    if not isinstance(K, np.ndarray):
        i, j = (K.astype(float) - K.T).nonzero()
        if len(i):
            _SymmetryTest(diagonal, K, who)(np.ravel(K[i, j]), np.ravel(K[j, i]), i, j)
        return
    test, bands = None, [slice(start, start + TILE) for start in rows[::TILE].tolist()]
    for down, across in itertools.combinations_with_replacement(bands, 2):
        if not np.array_equal(forth := K[down, across], back := K[across, down].T):
            test = test or _SymmetryTest(diagonal, K, who)
            test(forth, back, rows[down, None], rows[across])


def require_symmetric_function(
    function: Callable[[Matrix, Matrix], Floats], X: Matrix, pairs: int = PAIRS
) -> None:
    """Compare `function` of two blocks with its transpose, for each row with some others.

    All n² pairs could take far longer than the fit.
    """
    rows = np.arange(count := X.shape[0])
    partners = min(count, max(LEAST_PARTNERS, pairs // count))
    columns = rows[:partners] * count // partners
    # Indexing by an array copies, so that the function cannot tell equal arguments by identity.
    forth, back = function(X[rows], X[columns]), function(X[columns], X[rows]).T
    if not np.array_equal(forth, back):
        # A row's largest value stands in for its k(x, x), which has not been computed.
        diagonal = np.abs(forth).max(axis=1, initial=np.abs(forth[columns].diagonal()).min())
        diagonal[columns] = forth[columns].diagonal()
        _SymmetryTest(diagonal, forth, "kernel function")(forth, back, rows[:, None], columns)


class _SymmetryTest:
    """√(k(x, x) k(z, z)) bounds k(x, z), and so its rounding, if the kernel is a Mercer kernel."""

    def __init__(self, diagonal: Floats, values: Matrix, who: str) -> None:
        self._roots = roots = np.sqrt(np.abs(diagonal, dtype=float))
        if not roots.all():
            roots[roots == 0] = np.sqrt(max(float(values.max()), -float(values.min())))
        rounding = np.finfo(values.dtype).eps if values.dtype.kind == "f" else 0
        self._tolerance, self._who = max(SYMMETRY_TOLERANCE, 8 * float(rounding)), who

    def __call__(self, forth: Any, back: Any, rows: Indices, columns: Indices) -> None:
        """`forth` holds k(row, column) and `back` k(column, row), with the indices broadcast."""
        difference = np.abs(np.subtract(forth, back, dtype=float))
        left, right = self._roots[rows], self._roots[columns]
        if difference.max() <= self._tolerance * left.min() * right.min():
            return
        excess = difference - self._tolerance * np.maximum(left * right, np.abs(forth))
        if excess.flat[worst := excess.argmax()] > 0:
            i, j = (side.flat[worst] for side in np.broadcast_arrays(rows, columns))
            raise ValueError(
                f"The {self._who} is not symmetric: it gives {forth.flat[worst]:.6g} for rows {i} "
                f"and {j} (counted from 0), but {back.flat[worst]:.6g} for rows {j} and {i}. A "
                "kernel needs k(x, z) = k(z, x). To make it so, take the mean of the two."
            )
