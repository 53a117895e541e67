"""Measures one solver on one workload, and keeps the results of past calls."""

import json
import statistics
from dataclasses import asdict, astuple, dataclass
from pathlib import Path

from benchmarks import trial
from benchmarks.audit import audit
from benchmarks.comparison import Comparison
from benchmarks.workloads import WORKLOADS, Split

# A fit shorter than this is noisy, so it is repeated and the median taken.
SECONDS_TO_REPEAT, REPEATS = 1, 3


@dataclass(frozen=True)
class Result:
    fit_seconds: float
    #: The rest is None where the solver was stopped at the time limit.
    predict_seconds: float | None = None
    peak_mb: float | None = None
    objective: float | None = None
    violation: float | None = None

    @property
    def finished(self) -> bool:
        return self.predict_seconds is not None


class Results:
    """A folder of results. Each new measurement replaces the last one of its kind."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        folder.mkdir(parents=True, exist_ok=True)

    def measure(self, name: str, solver: str, data: Split, limit: float) -> None:
        work, record = WORKLOADS[name], self.folder / f"{name}.{solver}.json"
        try:
            trials = [trial.run(solver, work.estimator, work.params, data, limit)]
            while trials[0] and trials[0].fit_seconds < SECONDS_TO_REPEAT and len(trials) < REPEATS:
                trials.append(trial.run(solver, work.estimator, work.params, data, limit))
        except TimeoutError:
            record.write_text(json.dumps(asdict(Result(limit))))
            return
        if trials[0] is None:
            return
        # Of the narrow variant, only the time is reported.
        checked = () if solver == trial.NARROW else astuple(audit(work, data, trials[0]))
        result = Result(
            statistics.median(each.fit_seconds for each in trials),
            statistics.median(each.predict_seconds for each in trials),
            max(each.peak_mb for each in trials),
            *map(float, checked),
        )
        record.write_text(json.dumps(asdict(result)))

    def get(self, name: str, solver: str) -> Result | None:
        record = self.folder / f"{name}.{solver}.json"
        return Result(**json.loads(record.read_text())) if record.exists() else None

    def keep_comparisons(self, topic: str, comparisons: list[Comparison]) -> None:
        (self.folder / f"{topic}.json").write_text(json.dumps(list(map(asdict, comparisons))))

    def comparisons(self, topic: str) -> list[Comparison]:
        record = self.folder / f"{topic}.json"
        return (
            [Comparison(**row) for row in json.loads(record.read_text())] if record.exists() else []
        )
