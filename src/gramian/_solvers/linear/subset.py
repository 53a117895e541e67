"""Best subset selection: minimize ½‖y − Aw‖² + lam·‖w‖₀ subject to ‖w‖₀ ≤ k, exactly.

The method is depth-first branch and bound, in the manner of Furnival & Wilson (Technometrics 16,
1974). A node has chosen some features and may add others, its candidates. Its j-th branch adds
candidate j and keeps only those before it, so every subset lies under exactly one branch. Nodes are
processed in batches, so that NumPy does the looping.
"""

import time
from dataclasses import dataclass, replace

import numpy as np

from gramian._runtime.caching import cached_property
from gramian._runtime.limits import Limits
from gramian._solvers.certificate import Certificate
from gramian._solvers.linear.least_squares import LinearSolution
from gramian._types import Floats, Indices

# Objectives tie if they differ by under TIE_TOL·(objective + TIE_TOL·½‖y‖²).
TIE_TOL = 1e-12
# A batch of nodes holds about this many numbers, so that its arrays stay in the processor's cache.
BATCH_VALUES = 2**16
# A unit column nearer than this to the span of others is dependent on them, as in R's lm.
DEPENDENT = 1e-7
# Formulas that square the condition number are used only where each column has 1 − R² above this
# against the others. Their relative error is then under MARGIN.
MIN_INDEPENDENCE, MARGIN = 1e-7, 1e-7
# The table of all pairs among this many candidates takes 8 MB.
MAX_PAIR_CANDIDATES = 1000


def best_subset(
    columns: Floats, target: Floats, k: int, lam: float, limits: Limits
) -> LinearSolution:
    """`columns` has one row for each feature."""
    norms = np.linalg.norm(columns, axis=1)
    usable = np.flatnonzero(norms)
    residuals = np.vstack([columns[usable] / norms[usable, None], target])
    unknown = np.full((1, len(usable)), np.nan)
    root = _Nodes(np.empty((1, 0), np.int64), usable[None], residuals[None], unknown)
    search = _BranchAndBound(root, k, lam, limits)
    search.select_forward()
    search.run()

    chosen, coefficients = search.subset, np.zeros(len(columns))
    units = columns[chosen] / norms[chosen, None]
    coefficients[chosen] = np.linalg.lstsq(units.T, target)[0] / norms[chosen]
    return LinearSolution(coefficients, tuple(search.history))


@dataclass(frozen=True)
class _Nodes:
    """Nodes of one depth, along each array's first axis. Zero columns pad their candidates."""

    chosen: Indices
    candidates: Indices
    #: Each candidate and, in the last row, the target, orthogonalized against the chosen features.
    residuals: Floats
    #: The rise in loss if one candidate is dropped from the fit on all of them, or NaN if unknown.
    drop_costs: Floats

    @property
    def depth(self) -> int:
        return int(self.chosen.shape[1])

    @property
    def width(self) -> int:
        return int(self.candidates.shape[1])

    @cached_property
    def losses(self) -> Floats:
        """½RSS on the chosen features."""
        return np.asarray(np.vecdot(self.residuals[:, -1], self.residuals[:, -1]) / 2)

    @cached_property
    def norms(self) -> Floats:
        """Of the orthogonalized candidates. Infinity for a dependent one, which divides to zero."""
        norms = np.sqrt(np.vecdot(self.residuals[:, :-1], self.residuals[:, :-1]))
        return np.where(norms > DEPENDENT, norms, np.inf)

    @cached_property
    def correlations(self) -> Floats:
        """qⱼᵀr for each orthonormalized candidate qⱼ. Adding it lowers the loss by (qⱼᵀr)²/2."""
        products = self.residuals[:, :-1] @ self.residuals[:, -1, :, None]
        return np.asarray(products[..., 0] / self.norms)

    def ordered(self) -> "_Nodes":
        """Sort the candidates by rising drop cost, so that most branches lack the best ones."""
        values = np.where(np.isnan(self.drop_costs), np.abs(self.correlations), self.drop_costs)
        order = np.where(np.isinf(self.norms), np.inf, values).argsort()
        each = np.arange(len(order))[:, None]
        residuals = self.residuals[each, np.column_stack([order, np.full(len(order), -1)])]
        candidates, drop_costs = self.candidates[each, order], self.drop_costs[each, order]
        return _Nodes(self.chosen, candidates, residuals, drop_costs)

    def children(
        self, parents: Indices, branches: Indices, drop_costs: Floats | None = None
    ) -> "_Nodes":
        """A Gram–Schmidt step for each branch. `drop_costs` is by node, branch and candidate."""
        width = int(branches.max())
        added = self.residuals[parents, branches] / self.norms[parents, branches, None]
        rest = self.residuals[parents[:, None], np.append(np.arange(width), -1)]
        rest[:, :-1][np.arange(width) >= branches[:, None]] = 0
        rest -= (rest @ added[..., None]) * added[:, None]
        chosen = np.column_stack([self.chosen[parents], self.candidates[parents, branches]])
        known = np.full((len(parents), width), np.nan)
        if drop_costs is not None and width < drop_costs.shape[1]:
            known = drop_costs[parents, branches, :width]
        return _Nodes(chosen, self.candidates[parents, :width], rest, known)


def _best_second_gains(nodes: _Nodes) -> Floats:
    """The most that the loss falls when, after each candidate, one from before it is added."""
    units = nodes.residuals[:, :-1] / nodes.norms[..., None]
    cosines = units @ units.mT
    sines_squared = 1 - cosines**2
    gains = (nodes.correlations[:, None] - cosines * nodes.correlations[..., None]) ** 2
    is_apart = sines_squared > MIN_INDEPENDENCE
    gains = np.divide(gains, sines_squared, out=np.full_like(gains, np.inf), where=is_apart)
    return np.asarray(np.tril(gains, -1).max(axis=2) / 2)


def _triangular(nodes: _Nodes) -> _Nodes:
    """QR: the same nodes, each in a basis whose first j vectors span its first j candidates."""
    triangles = np.asarray(np.linalg.qr(nodes.residuals.mT, mode="r"))
    return replace(nodes, residuals=triangles.mT.copy())


def _losses_with_all(nodes: _Nodes) -> Floats:
    """The loss of each branch if it kept all its candidates. Dependent ones only lower this."""
    losses = np.zeros(nodes.candidates.shape)
    tails = np.cumsum(nodes.residuals[:, -1, :0:-1] ** 2, axis=1)[:, ::-1]
    losses[:, : tails.shape[1]] = tails / 2
    return losses


def _drop_costs(nodes: _Nodes, deadline: float) -> Floats:
    """Row j holds βᵢ²/2Hᵢᵢ for the fit β on candidates 0 to j, where H = (AᵀA)⁻¹.

    With A = QR, both β and diag H are running sums over the rows of R⁻ᵀ. Past the deadline all is
    NaN, which only weakens the bounds.
    """
    triangle, count = nodes.residuals, min(nodes.width, nodes.residuals.shape[2])
    inverse = np.tile(np.eye(count), (len(triangle), 1, 1))
    with np.errstate(all="ignore"):
        for j in range(count):
            if time.monotonic() > deadline:
                return np.full(inverse.shape, np.nan)
            inverse[:, j, :j] = -(triangle[:, j, None, :j] @ inverse[:, :j, :j])[:, 0]
            inverse[:, j] /= triangle[:, j, j, None]
        variances = np.cumsum(inverse**2, axis=1)
        coefficients = np.cumsum(inverse * triangle[:, -1, :count, None], axis=1)
        # Columns are at most 1 long, so the only variances under 1 are the zeros past the diagonal.
        drop_costs = coefficients**2 / (2 * np.maximum(variances, 1))
        drop_costs[~(variances.sum(axis=2) < 1 / MIN_INDEPENDENCE)] = np.nan
    return np.asarray(drop_costs)


def _cardinality_bound(drop_costs: Floats, budget: int, lam: float) -> Floats:
    """min over s ≤ budget of lam·s + the (s + 1)-th largest drop cost.

    A subset with s of the candidates must drop one of the s + 1 that cost most to drop.
    """
    losses = np.sort(np.tril(drop_costs, -1))[..., : -budget - 2 : -1]
    costs = (1 - MARGIN) * losses + lam * np.arange(losses.shape[2])
    return np.where(np.isnan(drop_costs[..., 0]), 0, costs.min(axis=2))


class _OpenBranches:
    """The branches of a batch that are neither searched nor pruned, the widest first."""

    def __init__(
        self, nodes: _Nodes, budget: int, lam: float, cutoff: float, deadline: float
    ) -> None:
        """Bound each branch from below, for nodes that may add up to `budget` features.

        With a budget of 1 or 2 the bounds come from enumeration. Otherwise they are the loss with
        all of the branch's candidates, plus `_cardinality_bound`.
        """
        drop_costs = None
        if budget == 1 or (budget == 2 and nodes.width <= MAX_PAIR_CANDIDATES):
            bounds = (1 - MARGIN) * nodes.losses[:, None] - nodes.correlations**2 / 2
            if budget == 2:
                bounds -= np.maximum(_best_second_gains(nodes) - lam, 0)
        else:
            nodes = _triangular(nodes.ordered())
            bounds, drop_costs = _losses_with_all(nodes), _drop_costs(nodes, deadline)
            bounds[:, : drop_costs.shape[1]] += _cardinality_bound(drop_costs, budget - 1, lam)
        bounds[np.isinf(nodes.norms)] = np.inf
        self._nodes, self._drop_costs = nodes, drop_costs
        #: By node and branch.
        self._bounds = bounds + lam * (nodes.depth + 1)
        self._open = np.argwhere(cutoff > self._bounds.T)[::-1]

    def bounds(self) -> Floats:
        branches, parents = self._open.T
        return np.asarray(self._bounds[parents, branches])

    def next_batch(self, cutoff: float) -> _Nodes | None:
        self._open, nodes = self._open[self.bounds() < cutoff], self._nodes
        if not len(self._open):
            return None
        count = 1 + BATCH_VALUES // ((self._open[0, 0] + 1) * nodes.residuals.shape[2])
        (branches, parents), self._open = self._open[:count].T, self._open[count:]
        return nodes.children(parents, branches, self._drop_costs)


class _BranchAndBound:
    def __init__(self, root: _Nodes, k: int, lam: float, limits: Limits) -> None:
        self._root, self._k, self._lam, self._limits = root, k, lam, limits
        self.subset = root.chosen[0]
        self.history: list[Certificate] = []
        # A subset replaces the incumbent only if its objective is under the cutoff.
        self._best = self._cutoff = np.inf
        self._stack: list[_OpenBranches] = []
        self._steps = 0

    def select_forward(self) -> None:
        """Forward stepwise selection gives the first incumbent."""
        self._update_incumbent(node := self._root)
        while self._budget(node) > 0 and node.correlations.any() and self._has_time():
            node = node.ordered()
            last = np.isfinite(node.norms).sum(axis=1) - 1
            self._update_incumbent(node := node.children(np.zeros(1, np.int64), last))

    def run(self) -> None:
        """The history gets an entry for each new incumbent, and when the node count doubles."""
        root = self._root
        # Other nodes inherit their drop costs from their parents.
        if 0 < root.width <= root.residuals.shape[2] and self._has_time():
            drop_costs = _drop_costs(_triangular(root), self._limits.last_moment)
            root = replace(root, drop_costs=drop_costs[:, -1])
        if not self._has_time() and self._budget(root) > 0:
            # On thousands of features even the first bound takes seconds. Zero needs none.
            self.history.append(Certificate(self._best, 0.0, 0.0, False, 0))
            return
        self._branch(root)
        self._record()
        while self._stack and not self._limits.is_late():
            if (nodes := self._stack[-1].next_batch(self._cutoff)) is None:
                self._stack.pop()
                continue
            self._update_incumbent(nodes)
            self._branch(nodes)
            self._steps += len(nodes.chosen)
            if self._best < self.history[-1].primal or self._steps > 2 * self.history[-1].steps:
                self._record()
        self._record()

    def _has_time(self) -> bool:
        return time.monotonic() < self._limits.last_moment

    def _budget(self, nodes: _Nodes) -> int:
        """How many more features these nodes could add, and still beat the incumbent."""
        budget = min(self._k - nodes.depth, nodes.width)
        if self._cutoff <= 0:
            return 0
        return int(min(budget, self._cutoff / self._lam - nodes.depth)) if self._lam else budget

    def _update_incumbent(self, nodes: _Nodes) -> None:
        value = float(nodes.losses.min()) + self._lam * nodes.depth
        if value < self._cutoff:
            self.subset, self._best = nodes.chosen[nodes.losses.argmin()], value
            self._cutoff = value - TIE_TOL * (value + TIE_TOL * float(self._root.losses[0]))

    def _branch(self, nodes: _Nodes) -> None:
        if (budget := self._budget(nodes)) > 0:
            deadline = self._limits.last_moment
            self._stack.append(_OpenBranches(nodes, budget, self._lam, self._cutoff, deadline))

    def _record(self) -> None:
        lowest = min((own.bounds().min(initial=np.inf) for own in self._stack), default=np.inf)
        proven = bool(lowest >= self._cutoff)
        known = max(float(lowest), (self.history[-1].dual or 0) if self.history else 0)
        dual = self._best if proven else min(known, self._best)
        self.history.append(Certificate(self._best, dual, 0.0, proven, self._steps))
