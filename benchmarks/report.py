"""The tables and the chart of docs/performance.md."""

import math
import os
import re
import statistics
from collections.abc import Iterable, Sequence
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

from benchmarks.comparison import Comparison
from benchmarks.results import Result, Results
from benchmarks.trial import MODULES, NARROW, OURS, PEERS
from benchmarks.workloads import GROUPS

# An answer is flagged if its dual objective falls short of Gramian's by this share.
WRONG_OBJECTIVE = 1e-3
COLOURS = {"gramian": "#1b6ca8", "intelex": "#e0a030", "scikit-learn": "#9a9a9a"}
START, END = "<!-- make bench: start -->", "<!-- make bench: end -->"


def speedups(results: Results, name: str, solver: str = OURS) -> tuple[float, float | None] | None:
    """How many times faster Gramian fits and predicts than whichever peer is faster at each."""
    ours = results.get(name, solver)
    peers = [result for peer in PEERS if (result := results.get(name, peer))]
    if not (ours and ours.finished and peers):
        return None
    predict = [peer.predict_seconds / ours.predict_seconds for peer in peers if peer.finished]
    return min(peer.fit_seconds for peer in peers) / ours.fit_seconds, min(predict, default=None)


def section(results: Results, name: str) -> str:
    """The heading, the machine and the table of a group or a topic."""
    if name in GROUPS:
        rows = [row for problem in GROUPS[name] for row in _rows(results, problem)]
        body = [*_summary(results, list(GROUPS[name])), _table(_COLUMNS, rows)]
    else:
        body = [_table(_COMPARISON_COLUMNS, map(_comparison_row, results.comparisons(name)))]
    return "\n\n".join([_heading(name), _machine(), *body])


def publish(results: Results, names: Iterable[str], page: Path) -> None:
    """Rewrites the sections of these groups and topics where they are complete, and no other."""
    before, rest = page.read_text().split(START)
    block, after = rest.split(END)
    found = re.split(r"^(?=### )", block, flags=re.MULTILINE)[1:]
    sections = {text.splitlines()[0]: text.strip() for text in found}
    for name in names:
        if _is_complete(results, name):
            sections[_heading(name)] = section(results, name)
            if name == "workloads":
                _draw(results, page.with_suffix(".png"))
    groups = [heading for heading in map(_heading, GROUPS) if heading in sections]
    ordered = [sections[heading] for heading in groups + sorted(sections.keys() - groups)]
    page.write_text("\n\n".join([before + START, *ordered, END + after]))


def _heading(name: str) -> str:
    return f"### {name.capitalize()}" if name in GROUPS else f"### `{name}`"


def _is_complete(results: Results, name: str) -> bool:
    if name not in GROUPS:
        return bool(results.comparisons(name))
    return all(
        results.get(problem, OURS) and any(results.get(problem, peer) for peer in PEERS)
        for problem in GROUPS[name]
    )


def _draw(results: Results, file: Path) -> None:
    """Each solver's fit time on each workload, on a logarithmic scale."""
    from matplotlib.figure import Figure

    names = list(GROUPS["workloads"])
    figure = Figure((8, 5.2), layout="constrained")
    axes = figure.subplots()
    for offset, (solver, colour) in enumerate(COLOURS.items(), -1):
        found = [(at, r) for at, name in enumerate(names) if (r := results.get(name, solver))]
        places, times = [at + 0.27 * offset for at, _ in found], [r.fit_seconds for _, r in found]
        bars = axes.barh(places, times, 0.26, color=colour, label=solver)
        axes.bar_label(bars, [_fit_time(result) for _, result in found], padding=2, fontsize=7)
    ratios = [speedups(results, name) for name in names]
    labels = [f"{n}  {r[0]:.1f}×" if r else n for n, r in zip(names, ratios, strict=True)]
    axes.set(xscale="log", xlabel="seconds to fit", yticks=range(len(names)), yticklabels=labels)
    axes.set_title("Fit time, and Gramian's lead over the faster peer", loc="left")
    axes.margins(x=0.08, y=0.01)
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(loc="lower right", frameon=False)
    figure.savefig(file, dpi=130, metadata={"Software": None})


_COLUMNS = (
    *("Problem", "Solver", "Fit (s)", "Predict (s)", "Peak (MB)", "Dual objective", "Violation"),
    *("Test score", "Objective vs scikit-learn", "Same predictions"),
)


_COMPARISON_COLUMNS = "Work", "Against", "Gramian", "Other", "Other ÷ Gramian", "Note"


def _comparison_row(row: Comparison) -> Sequence[str]:
    figures = (f"{_rounded(figure)} {row.unit}".strip() for figure in (row.ours, row.theirs))
    return row.work, row.peer, *figures, f"{_rounded(row.theirs / row.ours)}×", row.note


def _rounded(figure: float) -> str:
    return f"{figure:,.0f}" if figure >= 100 else f"{figure:.3g}"


def _rows(results: Results, name: str) -> Iterable[Sequence[str]]:
    ours = results.get(name, OURS)
    for solver in MODULES:
        if not (result := results.get(name, solver)):
            continue
        cells = [name if solver == OURS or not ours else "", solver, _fit_time(result)]
        if result.finished:
            cells += [f"{result.predict_seconds:.3g}", f"{result.peak_mb:.0f}"]
            cells += [f"{result.objective:.8g}", f"{result.violation:.1e}", f"{result.score:.4f}"]
            if solver != PEERS[0] and (answers := results.against_reference(name, solver)):
                cells += [f"{answers[0]:+.0e}", f"{answers[1]:.2%}"]
            if ours and ours.finished and _falls_short(result, ours):
                cells[1] += " (**wrong answer**)"
        if solver not in PEERS and (lead := speedups(results, name, solver)):
            cells[2] += f" (**{lead[0]:.1f}×**)"
            cells[3] += f" ({lead[1]:.1f}×)" if lead[1] else ""
        yield cells + [""] * (len(_COLUMNS) - len(cells))


def _falls_short(result: Result, ours: Result) -> bool:
    """A dual objective above the optimum is as wrong as one below: its point is infeasible."""
    return not math.isclose(result.objective, ours.objective, rel_tol=WRONG_OBJECTIVE)


def _fit_time(result: Result) -> str:
    return f"{result.fit_seconds:.3g}" if result.finished else f"> {result.fit_seconds:g}"


def _summary(results: Results, names: list[str]) -> list[str]:
    leads = [lead for name in names if (lead := speedups(results, name))]
    sentences = [
        f"{what} {statistics.geometric_mean(ratios):.1f}× in geometric mean, and at least "
        f"{min(ratios):.1f}×."
        for what, column in (("Fit:", 0), ("Predict:", 1))
        if (ratios := [lead[column] for lead in leads if lead[column]])
    ]
    if narrow := [lead[0] for name in names if (lead := speedups(results, name, NARROW))]:
        sentences.append(f"Fit with AVX2 alone: {statistics.geometric_mean(narrow):.1f}×.")
    return [" ".join(sentences)] if sentences else []


def _table(columns: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [columns, ["---"] * len(columns), *rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _machine() -> str:
    from gramian._native import ISA

    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    cores = len(os.sched_getaffinity(0))
    packages = ", ".join(map(_versioned, ("numpy", "scikit-learn", "scikit-learn-intelex")))
    processor = model[1] if model else "a processor"
    return f"Measured on {cores} cores of {processor} ({ISA}), with {packages}."


def _versioned(package: str) -> str:
    try:
        return f"{package} {version(package)}"
    except PackageNotFoundError:
        return f"no {package}"
