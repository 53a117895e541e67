import pytest

from gramian._search.path import Refitter


@pytest.fixture
def refits(monkeypatch):
    """The rows of each ordinary fit, which shared work is there to avoid."""
    sizes, fit = [], Refitter.fit

    def counted(self, data, **setting):
        sizes.append(len(data))
        return fit(self, data, **setting)

    monkeypatch.setattr(Refitter, "fit", counted)
    return sizes
