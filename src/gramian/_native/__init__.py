"""The compiled loops, in the variant that suits this processor. `GRAMIAN_ISA` names another."""

import importlib
import os
from typing import cast

from gramian._native.loops import Loops


def variant(name: str) -> Loops:
    """The loops compiled for one instruction set, which the processor must support."""
    return cast("Loops", importlib.import_module(f"{__name__}._{name}"))


SUPPORTED = variant("baseline").supported()
ISA = os.environ.get("GRAMIAN_ISA", "").lower().replace("-", "") or SUPPORTED[-1]
if ISA not in SUPPORTED:
    raise ImportError(
        f"GRAMIAN_ISA is {os.environ['GRAMIAN_ISA']!r}, but this processor supports only "
        f"{', '.join(SUPPORTED)}."
    )
native = variant(ISA)
