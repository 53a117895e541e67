"""From rows to a fitted model, the same way for each fold as for the whole data."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from gramian import KernelClassifier
from gramian._cli.models import Family
from gramian._cli.options import Request, Task
from gramian._cli.sample import Sample
from gramian._cli.train.kernel_choice import KernelChoice
from gramian._cli.train.problem import Problem
from gramian._estimators.predictor import Predictor
from gramian._tables.encoding import Encoding
from gramian._tables.named import on_features
from gramian._tables.scaling import Method, Scaling, is_sparse
from gramian._types import Matrix


@dataclass(frozen=True)
class Preprocessing:
    scaling: Scaling | None = None
    encoding: Encoding | None = None

    def __call__(self, inputs: Any) -> Matrix:
        if self.encoding is not None:
            return self.encoding.matrix(inputs)
        points: Matrix = self.scaling(inputs) if self.scaling else inputs
        return points


@dataclass(frozen=True)
class Recipe:
    family: Family
    #: The model's parameters that flags or tuning have set.
    parameters: dict[str, Any]
    kernel: KernelChoice
    scale: Method | None
    seed: int
    #: Of a table: where each column's features lie. Folds keep to it, so one kernel serves all.
    layout: Encoding | None

    @classmethod
    def of(
        cls, problem: Problem, request: Request, parameters: dict[str, Any], kernel: KernelChoice
    ) -> Self:
        inputs, is_matrix = problem.sample.inputs, problem.sample.is_matrix
        sparse = is_sparse(inputs) if is_matrix else inputs.is_sparse
        scale = kernel.scaling(request.scale, problem.family.task, sparse=sparse)
        layout = None if is_matrix else Encoding.fit(inputs, scale)
        if layout is not None and kernel.kernel._picks_columns():
            kernel = KernelChoice(on_features(kernel.kernel, layout))
        return cls(problem.family, parameters, kernel, scale, request.seed, layout)

    @property
    def preprocesses(self) -> bool:
        return self.scale is not None or self.layout is not None

    def preprocessing(self, inputs: Any) -> Preprocessing:
        if self.layout is not None:
            return Preprocessing(encoding=Encoding.fit(inputs, self.scale, layout=self.layout))
        return Preprocessing(self.scale and Scaling.fit(inputs, self.scale))

    def estimator(self, X: Matrix, sample: Sample, **running: Any) -> Any:
        """Not yet fitted. `running` are parameters such as `n_jobs`, for models that take them."""
        settings = {"random_state": self.seed, "fit_intercept": True} | self.parameters | running
        if self.family.takes("kernel"):
            settings["kernel"] = self.kernel.settled(X, sample.weights)
        if self.family.estimator is KernelClassifier:
            # Its loss is a mean, and ridge's a sum.
            settings |= {"loss": "squared", "lam": settings.get("alpha", 1) / sample.total_weight}
        return self.family.estimator(**{k: v for k, v in settings.items() if self.family.takes(k)})

    def target(self, sample: Sample) -> tuple[NDArray[Any] | None, Scaling | None]:
        """What to fit. Quantities are standardised, so that no parameter depends on their units."""
        if sample.y is None or self.family.task is not Task.QUANTITIES:
            return sample.y, None
        scaling = Scaling.fit(sample.y[:, None], "standard")
        return np.ravel(np.asarray(scaling(sample.y[:, None]))), scaling

    def fit(self, sample: Sample, **running: Any) -> Predictor:
        prepare, (y, target_scaling) = self.preprocessing(sample.inputs), self.target(sample)
        X = prepare(sample.inputs)
        estimator = self.estimator(X, sample, **running).fit(X, y, sample_weight=sample.weights)
        return Predictor(estimator, prepare.scaling, target_scaling, _encoding=prepare.encoding)
