import json
import shutil
from dataclasses import asdict
from pathlib import Path

import pytest

from benchmarks import report
from benchmarks.comparison import Comparison
from benchmarks.results import Result, Results
from benchmarks.workloads import GROUPS

CORNERS = "### Corners\n\nMeasured on an abacus.\n\n| old corners |\n\n"
RIDGE = "### `ridge`\n\nMeasured on a slide rule.\n\n| old ridge |\n\n"
PAGE = f"# Before\n\n{report.START}\n\n{CORNERS}{RIDGE}{report.END}\n\n### After\n"


@pytest.fixture
def page(tmp_path):
    file = tmp_path / "performance.md"
    file.write_text(PAGE)
    return file


@pytest.fixture
def results(tmp_path, monkeypatch):
    monkeypatch.setattr(report, "_machine", lambda: "Measured here.")
    return Results(tmp_path / "results")


def record(results, problems):
    for problem in problems:
        for solver, seconds in {"gramian": 1, "intelex": 4}.items():
            result = Result(seconds, seconds, 10, 1, 0, 1)
            (results.folder / f"{problem}.{solver}.json").write_text(json.dumps(asdict(result)))


def test_a_topic_replaces_its_own_section_alone(results, page):
    results.keep_comparisons("ridge", [Comparison("Solve", "a peer", 1, 3)])
    record(results, GROUPS["corners"])
    report.publish(results, ["ridge"], page)
    before, ridge = page.read_text().split("### `ridge`\n\nMeasured here.\n\n")
    assert before == PAGE[: PAGE.index(RIDGE)]
    assert ridge.endswith(f"| Solve | a peer | 1 s | 3 s | 3× |  |\n\n{report.END}\n\n### After\n")
    assert "old ridge" not in ridge


def test_a_group_is_published_once_all_its_problems_have_results(results, page):
    first, *others = GROUPS["corners"]
    record(results, others)
    report.publish(results, ["corners"], page)
    assert page.read_text() == PAGE
    record(results, [first])
    report.publish(results, ["corners"], page)
    assert "### Corners\n\nMeasured here.\n\nFit: 4.0×" in page.read_text()
    assert RIDGE in page.read_text()
    assert not page.with_suffix(".png").exists()


def test_new_sections_take_their_places_and_the_workloads_bring_the_chart(results, page):
    record(results, GROUPS["workloads"])
    results.keep_comparisons("parsing", [Comparison("Parse", "a peer", 1, 3)])
    report.publish(results, ["parsing", "workloads"], page)
    headings = [line[4:] for line in page.read_text().splitlines() if line.startswith("### ")]
    assert headings == ["Workloads", "Corners", "`parsing`", "`ridge`", "After"]
    assert page.with_suffix(".png").exists()


def test_the_manual_survives_a_run_that_measures_nothing(results, page):
    manual = Path(__file__).parents[2] / "docs/performance.md"
    shutil.copy(manual, page)
    report.publish(results, [*GROUPS, "ridge"], page)
    assert page.read_text() == manual.read_text()
