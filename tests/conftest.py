import sys
from pathlib import Path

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


@pytest.fixture(scope="session")
def shared():
    """The folder of outside data and test files beside the checkout."""
    folder = Path(__file__).resolve().parents[2] / "shared"
    if not folder.is_dir():
        pytest.skip("needs the outside data in a folder named 'shared' beside the checkout")
    return folder
