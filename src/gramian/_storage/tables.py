"""The records of fitted preprocessing."""

from typing import Any

import numpy as np

from gramian._formats.model_file import Record, checked_array, named_fields, require
from gramian._tables.scaling import Scaling


def _scaling(method: Any, features: Any, shifts: Any, divisors: Any) -> Scaling:
    checked_array(features, "features", "i", (None,))
    checked_array(shifts, "shifts", "f", features.shape)
    checked_array(divisors, "divisors", "f", features.shape)
    require((features > np.append(-1, features[:-1])).all(), "features must ascend")
    require((divisors > 0).all(), "divisors must be positive")
    return Scaling(method, features, shifts, divisors)


RECORDS = (Record("scaling", Scaling, named_fields(_scaling), _scaling),)
