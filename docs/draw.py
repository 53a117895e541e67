"""Run the guide's code, and save each picture under the name that its page gives it."""

import argparse
import contextlib
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
from matplotlib import pyplot
from PIL import Image

GUIDE = Path(__file__).resolve().parent / "guide"
# A fenced block, and the output and the picture that may follow it.
BLOCK = re.compile(
    r"^```(?P<language>\w*)\n(?P<code>.*?)^```$"
    r"(?:\n\n```text\n(?P<output>.*?)^```$)?"
    r"(?:\n\n!\[[^\n]*\]\((?P<picture>[^\n]+?)\))?",
    re.DOTALL | re.MULTILINE,
)
DOTS_PER_INCH, PALETTE = 90, 256


@dataclass(frozen=True)
class Block:
    page: Path
    line: int
    language: str
    code: str
    output: str | None
    picture: str | None

    def run(self, namespace: dict[str, Any]) -> None:
        """The blank lines make a traceback name the page's own line."""
        exec(compile("\n" * self.line + self.code, self.page, "exec"), namespace)


def blocks(page: Path) -> Iterator[Block]:
    text = page.read_text(encoding="utf-8")
    for found in BLOCK.finditer(text):
        yield Block(page, text.count("\n", 0, found.start()) + 1, **found.groupdict())


def local_mnist(archive: Path, every: int = 1) -> contextlib.AbstractContextManager[Any]:
    """Answer the guide's download with every so-manyth row of an archive, in OpenML's form."""
    with np.load(archive) as arrays:
        X, y = (np.concatenate([arrays[name], arrays[f"{name}_test"]])[::every] for name in "Xy")
    data = X.astype(float), y.astype(str).astype(object)
    return mock.patch("sklearn.datasets.fetch_openml", autospec=True, return_value=data)


def draw(page: Path) -> None:
    examples = [block for block in blocks(page) if block.language == "python"]
    namespace: dict[str, Any] = {}
    while any(block.picture for block in examples):
        (block := examples.pop(0)).run(namespace)
        if block.picture:
            path = page.parent / block.picture
            pyplot.savefig(path, dpi=DOTS_PER_INCH)
            pyplot.close("all")
            # A palette makes the file a third of the size.
            with Image.open(path) as image:
                small = image.convert("RGB").quantize(PALETTE)
            small.save(path, optimize=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pages", nargs="*", type=Path, help="default: all of docs/guide")
    parser.add_argument("--mnist", type=Path, help="an .npz to use in place of the download")
    options = parser.parse_args()
    pyplot.switch_backend("agg")
    with local_mnist(options.mnist) if options.mnist else contextlib.nullcontext():
        for page in options.pages or sorted(GUIDE.glob("*.md")):
            draw(page)


if __name__ == "__main__":
    main()
