import sys

import numpy as np
import pytest

from gramian import _native


@pytest.fixture(params=_native.SUPPORTED)
def loops(request, monkeypatch):
    """Each variant that this processor runs, put in place wherever the package calls the loops."""
    chosen, variant = _native.native, _native.variant(request.param)
    for name, module in list(sys.modules.items()):
        if name.startswith("gramian.") and vars(module).get("native") is chosen:
            monkeypatch.setattr(module, "native", variant)
    return variant


@pytest.fixture(params=[np.float32, np.float64])
def dtype(request):
    return request.param
