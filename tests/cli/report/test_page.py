import re
import shlex
from dataclasses import replace
from html.parser import HTMLParser

import numpy as np
import pytest

from gramian._cli.report import Outcome, Run, Search, write_report
from gramian._solvers.certificate import Certificate

RUN = Run("rows.csv", ["gramian", "train", "rows.csv"], {}, Certificate(2.5, 2.25, 1e-4, True, 9))


class Page(HTMLParser):
    """What a browser would make of the file."""

    def __init__(self, source):
        super().__init__()
        self.source, self.tags, self.attributes, self.texts = source, set(), set(), []
        self.feed(source)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes |= {name for name, _ in attributes}

    def handle_data(self, data):
        self.texts.append(data)


@pytest.fixture
def page(tmp_path):
    def write(**changes):
        write_report(tmp_path / "report.html", replace(RUN, **changes))
        return Page((tmp_path / "report.html").read_text(encoding="utf-8"))

    return write


def full_of(text):
    labels = np.array([text, "other"])
    results = {"params": [{text: text}], "mean_test_score": [0.5]}
    return {
        "title": text,
        "command": ["gramian", text],
        "facts": {text: text},
        "scores": [[text, text]] * 2,
        "columns": [[text, text]] * 2,
        "notices": [text],
        "search": Search(text, results, 0),
        "outcome": Outcome("classes", text, labels, labels[::-1]),
    }


@pytest.mark.parametrize(
    "text",
    [
        "</title></pre><script>alert(1)</script>",
        "\" onclick='x' <img src=x>",
        "{{ 7 * 7 }} &amp; é",
    ],
)
def test_users_text_stays_text_wherever_it_appears(page, text):
    plain, odd = page(**full_of("word")), page(**full_of(text))
    assert (odd.tags, odd.attributes) == (plain.tags, plain.attributes)
    assert odd.texts.count(text) == plain.texts.count("word") > 10
    assert ["gramian", text] in [shlex.split(t) for t in odd.texts if t.startswith("gramian ")]


def test_the_page_refers_to_nothing_outside_itself(page):
    whole = page(**full_of("word"))
    assert not whole.attributes & {"src", "href"}
    assert not re.search(r"<script|url\(|@import|https?:", whole.source)


def test_a_file_name_that_is_not_unicode_is_survived(page):
    assert "caf?.csv" in page(title="caf\udce9.csv").texts


@pytest.mark.parametrize(
    ("change", "verdict", "has_gap"),
    [
        ({}, "Optimal", True),
        ({"dual": None}, "Stationary.", False),
        ({"converged": False}, "Not converged.", True),
    ],
)
def test_the_certificate_claims_no_more_than_it_proves(page, change, verdict, has_gap):
    texts = page(certificate=replace(RUN.certificate, **change)).texts
    assert {"Optimal", "Stationary.", "Not converged."} & set(texts) == {verdict}
    assert ("0.25" in texts) == has_gap


def test_many_classes_give_a_list_of_mistakes_in_place_of_the_matrix(page):
    truth = np.arange(500)
    texts = page(outcome=Outcome("classes", "the test set", np.maximum(truth, 1), truth)).texts
    assert "Taken for" in texts
    assert "499" not in texts


@pytest.mark.parametrize("task", ["quantities", "one-class"])
@pytest.mark.parametrize(
    "values",
    [[0.0], [3.0] * 5, [1e-300, 2e-300], [-1e150, 1e150], [1e16, 1e16 + 2], np.arange(1e5)],
)
def test_any_values_give_a_small_page_with_finite_coordinates(page, task, values):
    values = np.array(values)
    drawn = page(outcome=Outcome(task, "the test set", values, values[::-1]))
    assert "svg" in drawn.tags
    assert not re.search(r"\b(nan|inf)\b", drawn.source)
    assert len(drawn.source) < 150_000
