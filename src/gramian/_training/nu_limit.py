"""The largest ν that a set of classes allows."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from gramian._types import Floats, Mask


def nu_is_feasible(nu: float, lighter_side: Floats | float, pair: Floats | float) -> Mask:
    """With room for the rounding of a ν that is meant to be the limit itself."""
    return np.less_equal(nu * pair / 2, lighter_side * (1 + 1e-12))


@dataclass(frozen=True)
class NuLimit:
    """Each side of a pair gives ν/2 of the pair's weight, so the most uneven pair is the limit."""

    smallest: object
    largest: object
    own_weight: float
    pair_weight: float

    @classmethod
    def of(cls, totals: Floats, names: Sequence[object]) -> Self:
        """From the total weight of each class."""
        low, high = totals.argsort(kind="stable")[[0, -1]]
        return cls(names[low], names[high], totals[low], totals[low] + totals[high])

    @property
    def nu(self) -> float:
        return 2 * self.own_weight / self.pair_weight

    def allows(self, nu: float) -> bool:
        return bool(nu_is_feasible(nu, self.own_weight, self.pair_weight))

    def refusal(self, nu: float) -> str:
        return (
            f"specified nu is infeasible: class {self.smallest!r} has {self.own_weight:g} of the "
            f"{self.pair_weight:g} rows that it shares with class {self.largest!r}, counted by "
            f"weight, so nu can be at most {self.nu:.6g}, not {nu:g}."
        )
