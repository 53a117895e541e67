"""One measurement of Gramian beside a peer."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Comparison:
    work: str
    peer: str
    ours: float
    theirs: float
    unit: str = "s"
    note: str = ""
