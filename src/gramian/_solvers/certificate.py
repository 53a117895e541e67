"""The evidence that a fit is optimal."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Certificate:
    """How far from optimal a fit is: dual ≤ optimum ≤ primal.

    Attributes
    ----------
    primal : float
        The objective that the model minimises.
    dual : float or None
        A lower bound on that objective, or None where none is known.
    violation : float
        The worst violation of the optimality (KKT) conditions over all rows.
    converged : bool
        Whether the fit met its tolerance.
    steps : int
        The steps that the solver had taken.
    """

    primal: float
    dual: float | None
    violation: float
    converged: bool
    steps: int

    @property
    def gap(self) -> float | None:
        """`primal` minus `dual`: the most that any model could improve on this one."""
        return None if self.dual is None else self.primal - self.dual

    def __repr__(self) -> str:
        verdict = "optimal" if self.dual is not None else "stationary"
        bounds = "" if self.dual is None else f", dual {self.dual:.8g}, gap {self.gap:.3g}"
        return (
            f"{verdict if self.converged else 'not converged'}: "
            f"primal {self.primal:.8g}{bounds}, violation {self.violation:.3g}"
        )


def combined(parts: Sequence[Certificate]) -> Certificate:
    """The certificate of independent problems, taken as one."""
    duals = [part.dual for part in parts if part.dual is not None]
    return Certificate(
        primal=sum(part.primal for part in parts),
        dual=sum(duals) if len(duals) == len(parts) else None,
        violation=max(part.violation for part in parts),
        converged=all(part.converged for part in parts),
        steps=sum(part.steps for part in parts),
    )


def side_by_side(histories: Sequence[Sequence[Certificate]]) -> tuple[Certificate, ...]:
    """One history for independent problems, as if they had advanced in step."""
    return tuple(
        combined([history[min(stage, len(history) - 1)] for history in histories])
        for stage in range(max(map(len, histories)))
    )
