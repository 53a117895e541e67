import numpy as np
from numpy.typing import NDArray

from gramian._types import Floats, Indices

def parse(text: bytes, leading: int, /) -> tuple[Floats, Indices, NDArray[np.int32], Floats]:
    """The `leading` numbers of every row, end to end, and the CSR indptr, indices and values.

    Bad text raises ValueError(line, word, cause), with the line counted from 0.
    """
