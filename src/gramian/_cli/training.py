"""`gramian train`. Whatever can be refused is refused before the fit."""

import copy
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import is_classifier, is_regressor

from gramian import SVR, KernelRidge
from gramian._cli import files, models, sources, summary
from gramian._cli.options import Model, Request
from gramian._cli.terminal import tell
from gramian._estimators.named_kernels import svm_kernel
from gramian._formats.compression import name_of
from gramian._formats.dataset import Dataset
from gramian._storage.files import save
from gramian._storage.predictor import Predictor
from gramian._tables.scaling import Scaling


def train(request: Request) -> dict[str, Any]:
    """Fit, save and score a model, and return the results to print."""
    files.check_output(request.output, request.data, request.test)
    parameters = models.checked_parameters(request)
    data, name = sources.read(request.data), name_of(request.data)
    if data.y is None and request.model is not Model.ONE_CLASS:
        raise ValueError(f"{name} has no targets. Only --model one-class trains without them.")
    model = request.model or models.infer_model(np.asarray(data.y))
    if not request.model:
        task = "classes" if model is Model.SVC else "quantities"
        tell(f"Taking the targets for {task}: --model {model}.")
    estimator = models.build_estimator(model, parameters, request.seed)
    y = _target(estimator, data, name)
    test = _test_set(request, data, estimator)

    start = time.perf_counter()
    method = models.scaling_method(request.scale, estimator.kernel, data.X)
    predictor = _fit(estimator, data, y, method and Scaling.fit(data.X, method))
    results = summary.describe(predictor) | {"fit_seconds": time.perf_counter() - start}

    if request.output:
        _save(predictor, request.output)
    else:
        tell("The model is not saved. To keep it, give -o MODEL.")
    if test:
        results["test"] = summary.score(files.fitted_to(predictor, test), test)
    return results


def _target(estimator: Any, data: Dataset, name: str) -> NDArray[Any] | None:
    if data.y is None or not (is_classifier(estimator) or is_regressor(estimator)):
        return None
    if is_regressor(estimator):
        if data.y.dtype.kind == "U":
            raise ValueError(
                f"{name} has targets such as '{data.y[0]}', but regression needs numbers."
            )
        return data.y.astype(float)
    labels = models.as_labels(data.y)
    if labels.dtype.kind == "f":
        odd = (labels % 1 != 0) | (np.abs(labels) > np.float64(models.MAX_WHOLE))
        raise ValueError(
            f"{name}, row {odd.argmax()} (counted from 0): {labels[odd.argmax()]} is not a class. "
            "Classes are names or whole numbers; --model svr predicts quantities."
        )
    if (labels == labels[0]).all():
        raise ValueError(
            f"{name} has only one class: every row is labelled {labels[0].item()!r}. To learn what "
            "such rows look like, use --model one-class."
        )
    return labels


def _test_set(request: Request, data: Dataset, estimator: Any) -> Dataset | None:
    test, name = data.test, f"The test set of {name_of(request.data)}"
    if request.test is not None:
        test = files.read_like_training(request.test, data.base, data.X.shape[1])
        name = name_of(request.test)
    if test is None or not (is_classifier(estimator) or is_regressor(estimator)):
        return test
    if test.y is None and request.test is None:
        tell(f"{name} has no targets, so it is not scored.")
        return None
    if test.y is None:
        raise ValueError(f"{name} has no targets to score against. Use gramian predict.")
    if (test.y.dtype.kind == "U") != (np.asarray(data.y).dtype.kind == "U"):
        raise ValueError(f"{name} and the training data differ: one has names, the other numbers.")
    return test


def _fit(
    estimator: Any, data: Dataset, y: NDArray[Any] | None, scaling: Scaling | None
) -> Predictor:
    X, target_scaling = scaling(data.X) if scaling else data.X, None
    if y is not None and is_regressor(estimator):
        target_scaling = Scaling.fit(y[:, None], "standard")
        y = np.ravel(np.asarray(target_scaling(y[:, None])))
    if isinstance(estimator, KernelRidge) and estimator.gamma is None:
        # Its own default ignores the data's spread.
        estimator.gamma = svm_kernel(SVR(), X, np.ones(X.shape[0])).get_params()["gamma"]
    return Predictor(estimator.fit(X, y), scaling, target_scaling, data.base)


def _save(predictor: Predictor, path: Path) -> None:
    """The progress bar and the threads belong to this run, not to the model."""
    estimator = copy.copy(predictor._estimator)
    idle = {"verbose": False, "n_jobs": None}
    estimator.set_params(**{name: idle[name] for name in idle.keys() & estimator.get_params()})
    save(replace(predictor, _estimator=estimator), path)
