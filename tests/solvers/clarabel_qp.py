"""Clarabel, an interior-point solver that shares nothing with Gramian's, as the reference."""

import clarabel
import numpy as np
from scipy import sparse


def minimise(quadratic, linear, rows, bounds, equalities=0):
    """The x that minimises ½xᵀ·quadratic·x + linearᵀx with rows·x ≤ bounds, and that minimum.

    The first `equalities` rows hold exactly. Rows with an infinite bound are dropped.
    """
    finite = np.isfinite(bounds)
    settings = clarabel.DefaultSettings()
    settings.verbose, settings.max_threads = False, 1
    settings.tol_gap_abs = settings.tol_gap_rel = settings.tol_feas = 1e-11
    cones = [clarabel.ZeroConeT(equalities), clarabel.NonnegativeConeT(finite.sum() - equalities)]
    matrices = sparse.csc_matrix(np.triu(quadratic)), sparse.csc_matrix(rows[finite])
    result = clarabel.DefaultSolver(
        matrices[0], linear, matrices[1], bounds[finite], cones, settings
    ).solve()
    assert str(result.status) in ("Solved", "AlmostSolved")
    return np.array(result.x), result.obj_val
