"""What `train` and `show` print."""

import json
import math
from typing import Any

import numpy as np
from sklearn.base import is_classifier, is_regressor
from sklearn.metrics import r2_score, root_mean_squared_error

from gramian._cli.models import FAMILIES
from gramian._cli.terminal import printable
from gramian._formats.dataset import Dataset
from gramian._solvers.certificate import Certificate
from gramian._storage.predictor import Predictor

PARAMETERS = ("C", "nu", "alpha", "epsilon", "class_weight", "probability")
CERTIFICATE = ("primal", "dual", "gap", "violation", "converged")
SHARES = ("accuracy", "balanced_accuracy", "inside")
MAX_CLASSES_SHOWN = 20


def describe(predictor: Predictor) -> dict[str, Any]:
    estimator, expansion = predictor._estimator, predictor._expansion
    kernel, centres = expansion.kernel, expansion.coefficients.shape[1]
    parameters = {
        "model": next(name for name in FAMILIES if FAMILIES[name].estimator is type(estimator)),
        "kernel": type(kernel).__name__.lower() if kernel else "precomputed",
        **(kernel.get_params(deep=False) if kernel else {}),
        **{name: getattr(estimator, name) for name in PARAMETERS if hasattr(estimator, name)},
        "scale": predictor._scaling.method if predictor._scaling else "none",
    }
    return {
        "parameters": parameters,
        "rows": getattr(estimator, "shape_fit_", [centres])[0],
        "features": predictor.n_features_in_,
        **({"classes": predictor.classes_.tolist()} if is_classifier(estimator) else {}),
        "support_vectors": centres,
        "certificate": predictor.certificate_,
    }


def score(predictor: Predictor, test: Dataset) -> dict[str, Any]:
    predicted, truth = predictor.predict(test.X), np.asarray(test.y)
    scores: dict[str, Any] = {"rows": len(predicted)}
    if is_regressor(predictor._estimator):
        truth = truth.astype(float)
        r2 = r2_score(truth, predicted) if np.ptp(truth) else None
        return scores | {"rmse": root_mean_squared_error(truth, predicted), "r2": r2}
    if not is_classifier(predictor._estimator):
        return scores | {"inside": np.mean(predicted == 1)}
    right, classes = predicted == truth, np.unique(truth, return_inverse=True)[1]
    recalls = np.bincount(classes, right) / np.bincount(classes)
    return scores | {"accuracy": right.mean(), "balanced_accuracy": recalls.mean()}


def as_json(results: dict[str, Any]) -> str:
    return json.dumps(_plain(results), allow_nan=False)


def as_text(results: dict[str, Any]) -> str:
    lines = {_words(name).capitalize(): _text(name, value) for name, value in results.items()}
    width = max(map(len, lines)) + 2
    return "\n".join(f"{name:{width}}{printable(text)}" for name, text in lines.items())


def _plain(value: Any) -> Any:
    if isinstance(value, Certificate):
        value = {name: getattr(value, name) for name in CERTIFICATE}
    if isinstance(value, dict):
        return {name: _plain(item) for name, item in value.items()}
    value = value.item() if isinstance(value, np.generic) else value
    # JSON has no number for the hard margin's C.
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


def _text(name: str, value: Any) -> str:
    match value:
        case dict() if name in ("parameters", "test"):
            given = {k: v for k, v in value.items() if v is not None and v is not False}
            return ", ".join(f"{_words(k)} {_text(k, v)}" for k, v in given.items())
        case list():
            more = f" and {len(value) - MAX_CLASSES_SHOWN:,} more" * (
                len(value) > MAX_CLASSES_SHOWN
            )
            return ", ".join(map(str, value[:MAX_CLASSES_SHOWN])) + more
        case bool():
            return "yes"
        case int():
            return f"{value:,}"
        case float() if name in SHARES:
            return f"{value:.2%}"
        case float():
            return f"{value:.2f}" if name == "fit_seconds" else f"{value:g}"
    return str(value)


def _words(name: str) -> str:
    return name.replace("_", " ")
