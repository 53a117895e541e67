import pickle
import random
import re

import numpy as np
import pytest
from sklearn.datasets import load_svmlight_file

from gramian._formats.libsvm_text import (
    MalformedLine,
    format_rows,
    parse_data,
    parse_rows,
    read_rows,
)

CLEAN = "1 1:0.5 3:-2\n-1\n1 2:100\n"


def as_lists(rows):
    return [array.tolist() for array in (rows.labels, rows.indptr, rows.indices, rows.values)]


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.encode(),
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.replace("\n", "\r").encode(),
        CLEAN.replace(" ", " \t").encode(),
        CLEAN.replace("\n", " \n\n  ").encode(),
        CLEAN.replace("\n", "\n\ufeff").encode(),
        CLEAN.replace(":", ": ").encode(),
        CLEAN.rstrip().encode(),
        b"# caf\xe9 1:2\n1 1:0.5 3:-2#4:1\n-1 # none\n1 2:100\n#",
        b"1 qid:7 1:0.5 3:-2\n-1 qid:7\n1 qid:8 2:100\n",
        b"+1 01:.5 +3:-2.\n-1.0\n1e0 2:+1E+2\n",
    ],
)
def test_text_as_people_save_it_reads_like_the_clean_file(text):
    assert as_lists(parse_data(text, "f")) == [[1, -1, 1], [0, 2, 2, 3], [1, 3, 2], [0.5, -2, 100]]


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ("1 3:1 2:1", "'2:1' is out of order"),
        ("1 2:1 2:5", "'2:5' repeats the index"),
        ("1 2", "'2' is not an index:value pair"),
        ("1 :2", "':2' is not an index:value pair"),
        ("1 1.5:2", "'1.5:2' is not an index:value pair"),
        ("1 -2:1", "'-2:1' has a negative index"),
        ("1 2147483648:1", "'2147483648:1' has an index above the limit of 2147483647"),
        ("1 2:", "'2:' has a value that is not a number"),
        ("1 2: 3:4", "'2: 3:4' has a value that is not a number"),
        ("1 2:0,5", "'2:0,5' has a value that is not a number"),
        ("1 2:+-5", "'2:+-5' has a value that is not a number"),
        ("1 2:0x10", "'2:0x10' has a value that is not a number"),
        ("1 2:\x1b[2J", r"'2:\x1b[2J' has a value that is not a number"),
        ("1 2:NaN", "'2:NaN' is NaN"),
        ("nan 2:1", "'nan' is NaN"),
        ("1 2:-inf", "'2:-inf' is infinite"),
        ("1 2:1e999", "'2:1e999' is outside the range of float64"),
        ("1 qid:a 1:1", "'qid:a' has a query id that is not a number"),
        ("1:1 2:1", "'1:1' stands where a numeric label"),
        ("1,2 2:1", "'1,2' stands where a numeric label"),
        ("x" * 99, f"'{'x' * 40}…' stands where a numeric label"),
    ],
)
def test_a_fault_is_named_with_its_place(line, complaint, newline):
    text = newline.join(["1 1:1", "", line, "1 1:1"]).encode()
    with pytest.raises(MalformedLine, match=re.escape(f"a.txt, line 3: {complaint}")) as caught:
        parse_data(text, "a.txt")
    assert caught.value.line == pickle.loads(pickle.dumps(caught.value)).line == 3
    assert "not LIBSVM text" not in str(caught.value)


@pytest.mark.parametrize("text", [b"", b"\n \n", b"# nothing\n", b"\xef\xbb\xbf"])
def test_a_file_without_rows_is_refused(text):
    with pytest.raises(ValueError, match="f has no rows"):
        parse_data(text, "f")


@pytest.mark.parametrize(
    "text", [b"a,b\n1,2\n", b"1;2\n", b"1\t2\n", b"1 2 3\n", b"1,2020-01-01 12:30:00\n", b"PAR1\0"]
)
def test_other_kinds_of_file_are_said_not_to_be_libsvm_text(text):
    with pytest.raises(MalformedLine, match="not LIBSVM text"):
        parse_data(text, "f")


def test_support_vectors_have_several_leading_numbers():
    text = "0.5 -1 0:3 \n0 2 \n1 1 1:2 4:8 \n"
    rows = parse_rows(text.encode(), "m", leading=2)
    assert rows.leading.tolist() == [[0.5, -1], [0, 2], [1, 1]]
    assert format_rows(rows, "%g", "%g") == text
    assert parse_rows(b"", "m", leading=2).leading.shape == (0, 2)
    with pytest.raises(MalformedLine, match="line 11: '7' is followed by too few coefficients"):
        parse_rows(b"1 2\n7\n", "m", leading=2, first_line=10)


@pytest.mark.parametrize("name", ["heart_scale", "svmguide1", "svmguide3.t"])
def test_published_files_read_as_in_scikit_learn(shared, name):
    X, y = load_svmlight_file(shared / "data" / name)
    rows = read_rows(shared / "data" / name)
    np.testing.assert_array_equal(rows.matrix(1), X.toarray())
    np.testing.assert_array_equal(rows.labels, y)


def parse_slowly(text):
    """The grammar again: the rows as lists, or the number of the first bad line."""
    number = rb"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
    grammar = rb"\s*(%s)(?:\s+qid:(%s))?((?:\s+\+?\d+:\s*%s)*)\s*" % (number, number, number)
    labels, indptr, indices, values = [], [0], [], []
    for place, whole in enumerate(text.splitlines(), 1):
        if not (line := whole.partition(b"#")[0]).strip():
            continue
        if not (match := re.fullmatch(grammar, line)):
            return place
        words = match[3].replace(b":", b" ").split()
        own = [int(word) for word in words[::2]]
        if own != sorted(set(own)) or max(own, default=0) >= 2**31:
            return place
        for word in [match[1], match[2] or b"0", *words[1::2]]:
            is_zero = not re.match(rb"[^eE]*[1-9]", word)
            if not (is_zero or 0 < abs(float(word)) < np.inf):
                return place
        labels.append(float(match[1]))
        indices += own
        values += map(float, words[1::2])
        indptr.append(len(indices))
    return [labels, indptr, indices, values]


def test_mutated_text_is_read_or_refused_exactly_as_the_grammar_says():
    rng = random.Random(0)
    pieces = [bytes([byte]) for byte in b"0123456789+-.e: \t\r\n#,\0\xff"]
    pieces += [b"", b"qid:", b"nan", b"inf", b"9" * 12, b"e400", b"e-400"]
    accepted = 0
    for _ in range(20_000):
        text = bytearray(b"+1 qid:2 1:0.5 3:-2e3\n-1\r\n2.5 0:7 20:1 # end\n")
        for _ in range(rng.randint(1, 3)):
            at = rng.randrange(len(text))
            text[at : at + rng.randint(0, 2)] = rng.choice(pieces)
        text = bytes(text[: rng.randint(0, 2 * len(text))])
        try:
            result = as_lists(parse_rows(text, "f"))
            accepted += 1
        except MalformedLine as error:
            result = error.line
        assert result == parse_slowly(text), text
    assert 4_000 < accepted < 16_000
