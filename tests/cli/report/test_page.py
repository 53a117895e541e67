import re
import shlex
from dataclasses import replace
from html.parser import HTMLParser

import numpy as np
import pytest

from gramian._auto.data import RawData, TargetKind
from gramian._auto.validation import HeldOutRows
from gramian._cli.report import render, without_cells
from gramian._cli.report.figures import heat_map
from gramian._cli.report.sections import errors
from gramian._solvers.certificate import Certificate

CERTIFICATE = Certificate(2.5, 2.25, 1e-4, True, 9)
PARTS = "scores columns notices sections decision drivers source heat_map convergence"
BARE = dict.fromkeys(PARTS.split(), ())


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


def page(**changes):
    parts = BARE | {"title": "", "command": "", "facts": {}, "certificate": CERTIFICATE}
    return Page(render(**parts | changes))


def outcome_of(kind, predicted, truth):
    rows = HeldOutRows.unscored(RawData(TargetKind(kind), truth, truth), [], predicted, 0)
    return [errors(TargetKind(kind), replace(rows, scores=np.c_[predicted, predicted]))]


def full_of(text):
    labels = np.array([text, "other"])
    results = {"params": [{text: text}], "mean_test_score": [0.5]}
    return {
        "title": text,
        "command": shlex.join(["gramian", text]),
        "facts": {text: text},
        "scores": [[text, text]] * 2,
        "columns": [[text, text]] * 2,
        "notices": [text],
        "heat_map": heat_map(text, results, 0),
        "decision": text,
        "source": text,
        "sections": outcome_of("classes", labels, labels[::-1]),
    }


@pytest.mark.parametrize(
    "text",
    [
        "</title></pre><script>alert(1)</script>",
        "\" onclick='x' <img src=x>",
        "{{ 7 * 7 }} &amp; é",
    ],
)
def test_users_text_stays_text_wherever_it_appears(text):
    plain, odd = page(**full_of("word")), page(**full_of(text))
    assert (odd.tags, odd.attributes) == (plain.tags, plain.attributes)
    assert odd.texts.count(text) == plain.texts.count("word") > 9
    assert ["gramian", text] in [shlex.split(t) for t in odd.texts if t.startswith("gramian ")]


def test_the_page_refers_to_nothing_outside_itself():
    whole = page(**full_of("word"))
    assert not whole.attributes & {"src", "href"}
    assert not re.search(r"<script|url\(|@import|https?:", whole.source)


@pytest.mark.parametrize(
    ("message", "shown"),
    [
        ("Column 'town' has 'a', \"O'Neil\" and 1,200 more.", "Column 'town' has 1,202 values."),
        (
            r"The kernel's cell 'a\'b\\', line 3: 'town'",
            "The kernel's cell a value, line 3: 'town'",
        ),
    ],
)
def test_quoted_cells_become_a_count(message, shown):
    assert without_cells(message, {"'town'"}) == shown


@pytest.mark.parametrize(
    ("change", "verdict", "has_gap"),
    [
        ({}, "Optimal", True),
        ({"dual": None}, "Stationary.", False),
        ({"converged": False}, "Not converged.", True),
    ],
)
def test_the_certificate_claims_no_more_than_it_proves(change, verdict, has_gap):
    texts = page(certificate=replace(CERTIFICATE, **change)).texts
    assert {"Optimal", "Stationary.", "Not converged."} & set(texts) == {verdict}
    assert ("0.25" in texts) == has_gap


def test_many_classes_give_a_list_of_mistakes_in_place_of_the_matrix():
    truth = np.arange(500)
    texts = page(sections=outcome_of("classes", np.maximum(truth, 1), truth)).texts
    assert "Taken for" in texts
    assert "499" not in texts


@pytest.mark.parametrize("kind", ["regression", "one-class"])
@pytest.mark.parametrize(
    "values",
    [[0.0], [3.0] * 5, [1e-300, 2e-300], [-1e150, 1e150], [1e16, 1e16 + 2], np.arange(1e5)],
)
def test_any_values_give_a_small_page_with_finite_coordinates(kind, values):
    values = np.array(values)
    drawn = page(sections=outcome_of(kind, values, values[::-1]))
    assert "svg" in drawn.tags
    assert not re.search(r"\b(nan|inf)\b", drawn.source)
    assert len(drawn.source) < 150_000
