"""Names for the kinds of array that every layer passes around."""

from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from scipy.sparse import csr_array

Floats: TypeAlias = NDArray[np.float64]
Indices: TypeAlias = NDArray[np.int64]
Mask: TypeAlias = NDArray[np.bool_]
#: Kernel values, in float32 or float64.
Values: TypeAlias = NDArray[np.floating[Any]]
#: Points as rows. SciPy is slow to import, so the lower layers tell the two apart by
#: `isinstance(X, np.ndarray)`, and import it only on paths that sparse data takes.
Matrix: TypeAlias = "NDArray[Any] | csr_array[Any]"
