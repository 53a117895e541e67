import pytest
from matplotlib.figure import Figure


@pytest.fixture
def ax():
    """Axes that must still render when the test ends, since text is parsed only then."""
    figure = Figure(layout="constrained", dpi=30)
    yield figure.subplots()
    figure.draw_without_rendering()
