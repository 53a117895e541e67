"""SciPy's BLAS and LAPACK, in place and without the GIL, which `scipy.linalg.lapack` holds.

A matrix's rows are contiguous, so its lower triangle is Fortran's upper one.
"""

import contextlib
import ctypes
import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gramian._runtime.thread_pool import blas_threads
from gramian._types import Floats, Values

# Larger triangles are halved, which leaves most of the work to matrix products. That is a fifth
# faster than OpenBLAS's own routines (Peise & Bientinesi, ACM Trans. Math. Softw. 44, 2017).
MAX_UNDIVIDED = 128


@contextlib.contextmanager
def single_threaded_blas() -> Iterator[None]:
    """For solvers that share their products out on the thread pool, and check for overflow."""
    # SciPy's BLAS must be loaded before its threads can be limited.
    import scipy.linalg  # noqa: F401

    with blas_threads(1), np.errstate(all="ignore"):
        yield


def factor(matrix: Floats) -> bool:
    """Replace the lower triangle by L, with LLᵀ = matrix. False unless it is positive definite."""
    if len(matrix) <= MAX_UNDIVIDED:
        _call("dpotrf", "U", len(matrix), *_stored(matrix), info := np.zeros(1, np.intc))
        return not info[0] and bool(np.isfinite(matrix.diagonal()).all())
    first, below, second = _halves(matrix)
    if not factor(first):
        return False
    _divide(below, first)
    _call("dsyrk", "U", "T", *below.shape, -1.0, *_stored(below), 1.0, *_stored(second))
    return factor(second)


def invert(lower: Floats) -> None:
    """Replace L by the lower triangle of (LLᵀ)⁻¹."""
    _invert_triangle(lower)
    _call("dlauum", "U", len(lower), *_stored(lower), np.zeros(1, np.intc))


def solved(lower: Floats, rhs: Floats, transposed: bool = False) -> Floats:
    """L⁻¹ @ rhs, or L⁻ᵀ @ rhs."""
    substitute(lower, result := np.array(rhs, float, order="F"), transposed)
    return result


def substitute(lower: Values, rhs: Values, transposed: bool = False) -> None:
    """TRSM: replace `rhs` by L⁻¹ @ rhs, or by L⁻ᵀ @ rhs. Each may be in either memory order."""
    assert (lower.dtype, lower.shape) == (rhs.dtype, (len(rhs), len(rhs)))
    (a, lda, is_upper), (b, ldb, is_right) = _by_columns(lower), _by_columns(rhs)
    form = "LR"[is_right], "LU"[is_upper], "NT"[transposed ^ is_upper ^ is_right], "N"
    name = "strsm" if rhs.dtype == np.float32 else "dtrsm"
    _call(name, *form, *b.shape, np.ones(1, rhs.dtype), a, lda, b, ldb)


def _by_columns(matrix: Values) -> tuple[Values, int, bool]:
    """The matrix as Fortran sees it, its leading dimension, and whether that is its transpose."""
    is_transposed = len(matrix) > 1 and matrix.strides[0] != matrix.itemsize
    seen = matrix.T if is_transposed else matrix
    assert len(seen) <= 1 or seen.strides[0] == seen.itemsize
    return seen, max(1, len(seen), seen.strides[1] // seen.itemsize), is_transposed


def add_outer(matrix: Floats, weight: float, vectors: Floats, keep: float = 1.0) -> None:
    """Replace the lower triangle by that of keep · matrix + weight · vectors @ vectorsᵀ."""
    assert matrix.shape == (len(vectors), len(vectors))
    columns = np.asfortranarray(vectors, float), len(matrix)
    _call("dsyrk", "U", "N", *vectors.shape, float(weight), *columns, float(keep), *_stored(matrix))


def _divide(rows: Floats, lower: Floats) -> None:
    """Replace `rows` by rows @ L⁻ᵀ."""
    if len(lower) <= MAX_UNDIVIDED:
        _call("dtrsm", "L", "U", "T", "N", *rows.shape[::-1], 1.0, *_stored(lower), *_stored(rows))
        return
    first, below, second = _halves(lower)
    _divide(left := rows[:, : len(first)], first)
    right, sizes = rows[:, len(first) :], (len(second), *left.shape)
    _call("dgemm", "T", "N", *sizes, -1.0, *_stored(below), *_stored(left), 1.0, *_stored(right))
    _divide(right, second)


def _invert_triangle(lower: Floats) -> None:
    if len(lower) <= MAX_UNDIVIDED:
        _call("dtrtri", "U", "N", len(lower), *_stored(lower), np.zeros(1, np.intc))
        return
    first, below, second = _halves(lower)
    for side, sign, half in (("L", -1.0, first), ("R", 1.0, second)):
        _invert_triangle(half)
        _call("dtrmm", side, "U", "N", "N", *below.T.shape, sign, *_stored(half), *_stored(below))


def _halves(matrix: Floats) -> tuple[Floats, Floats, Floats]:
    """The two squares on the diagonal, and between them the block below it."""
    half = len(matrix) // 64 * 32
    return matrix[:half, :half], matrix[half:, :half], matrix[half:, half:]


def _stored(matrix: Floats) -> tuple[Floats, int]:
    """The matrix and its leading dimension."""
    assert matrix.dtype == float
    assert matrix.shape[1] == 1 or matrix.strides[1] == matrix.itemsize
    return matrix, max(matrix.shape[1], matrix.strides[0] // matrix.itemsize)


def _call(name: str, *arguments: str | int | float | NDArray[Any]) -> None:
    """Fortran takes every argument by reference."""

    def reference(value: Any) -> Any:
        if isinstance(value, np.ndarray):
            return ctypes.c_void_p(value.ctypes.data)
        if isinstance(value, str):
            return value.encode()
        return ctypes.byref((ctypes.c_double if isinstance(value, float) else ctypes.c_int)(value))

    _routine(name)(*map(reference, arguments))


@functools.cache
def _routine(name: str) -> Callable[..., None]:
    """From the table of functions that SciPy publishes for Cython."""
    from scipy.linalg import cython_blas, cython_lapack

    capsule = (vars(cython_blas)["__pyx_capi__"] | vars(cython_lapack)["__pyx_capi__"])[name]
    name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)
    address_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    signature = name_of(("PyCapsule_GetName", ctypes.pythonapi))(capsule)
    address = address_of(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, signature)
    routine: Callable[..., None] = ctypes.CFUNCTYPE(None)(address)
    return routine
