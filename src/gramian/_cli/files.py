"""The files that the commands share: models, the data to apply them to, and outputs."""

from pathlib import Path

from gramian._cli import sources
from gramian._formats.atomic import check_writable
from gramian._formats.compression import name_of
from gramian._formats.dataset import Dataset
from gramian._storage.files import load
from gramian._storage.predictor import Predictor


def load_predictor(path: Path) -> Predictor:
    model = load(path)
    return model if isinstance(model, Predictor) else Predictor(model)


def read_like_training(source: str, base: int | None, width: int) -> Dataset:
    """Data with the training data's features. Only LIBSVM text, which omits zeros, may add more."""
    data = sources.read(source, base, width)
    found, open_ended = data.X.shape[1], base is not None and data.base is not None
    if found != width and not open_ended:
        raise ValueError(
            f"{name_of(source)} has {found} features, but the training data has {width}."
        )
    return data


def fitted_to(predictor: Predictor, data: Dataset) -> Predictor:
    """The model for data from `read_like_training`."""
    width = data.X.shape[1]
    return predictor if width == predictor.n_features_in_ else predictor._widened(width)


def check_output(output: Path | None, *inputs: str | Path | None) -> None:
    """Find out before the work that its result could not be written, or would replace an input."""
    if output is None:
        return
    check_writable(output)
    for path in map(Path, filter(None, inputs)):
        if output.is_file() and path.is_file() and output.samefile(path):
            raise ValueError(f"-o {output} would overwrite an input. Choose another name.")
