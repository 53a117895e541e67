"""Runs the examples of the README and the manual, page by page, in an empty folder."""

import re
import shlex
from itertools import pairwise
from pathlib import Path

import pytest
from matplotlib import pyplot

from docs.draw import GUIDE, blocks, local_mnist
from gramian._cli import main

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
MNIST = GUIDE / "mnist.md"
# A synopsis, or something that needs a shell.
NOT_A_PLAIN_COMMAND = re.compile(r"\b(DATA|MODEL|FILE)\b|\.\.\.|…| [|<>] ")


def name(page):
    return page.relative_to(ROOT).as_posix()


def commands(block):
    """The arguments of each `gramian` command whose inputs are bundled, or were made earlier."""
    for line in block.code.replace("\\\n", " ").splitlines():
        if not line.startswith("gramian ") or NOT_A_PLAIN_COMMAND.search(line):
            continue
        words = shlex.split(line, comments=True)[1:]
        given = [word for flag, word in pairwise(words) if flag not in ("-o", "--report")]
        files = [word for word in given if re.search(r"\.[a-z]\w*$", word)]
        has_input = files or any(word.startswith("example:") for word in given)
        if has_input and all(Path(file).exists() for file in files):
            yield words


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    def run_page(page):
        namespace = {"__name__": "example"}
        for block in blocks(page):
            place = f"{name(page)}, line {block.line}"
            if block.language != "python":
                for words in commands(block):
                    assert main(words) == 0, f"{place}: {capsys.readouterr().err}"
                continue
            capsys.readouterr()
            block.run(namespace)
            if page.parent == GUIDE:
                assert block.output in (None, capsys.readouterr().out), place
                assert bool(pyplot.get_fignums()) == bool(block.picture), place
            pyplot.close("all")
        return namespace

    monkeypatch.chdir(tmp_path)
    pyplot.switch_backend("agg")
    pyplot.close("all")
    return run_page


@pytest.mark.parametrize("page", [page for page in PAGES if page != MNIST], ids=name)
def test_the_examples_run_and_the_guide_prints_what_it_shows(page, run):
    run(page)


def test_the_mnist_page_learns_from_a_fiftieth_of_the_digits(shared, run):
    with local_mnist(shared / "data/mnist.npz", every=50):
        names = run(MNIST)
    assert (len(names["y"]), len(names["y_test"])) == (1200, 200)
    for model, guesses in (("svm", "guesses"), ("ridge", "ridge_guesses")):
        assert names[model].certificate_.converged
        assert (names[guesses] == names["y_test"]).mean() > 0.88


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_links_and_pictures_lead_to_files(page):
    prose = re.sub(r"```.*?```|`.*?`", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)
    targets = re.findall(r"\]\(([^):#]+)(?:#[^)]*)?\)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []
