"""Text files as agencies, instruments and other programs write them."""

import pytest

from gramian._formats.sources import stream_source

pytestmark = pytest.mark.filterwarnings("ignore:.*(skipped|has no header|is not UTF-8)")

NAMES = ("depth", "speed", "site")
ROWS = [(f"{n * 1.5}", f"{n % 7}.25", ["east", "west"][n % 2]) for n in range(80)]


def lines(separator=",", rows=ROWS):
    return [separator.join(row) for row in [NAMES, *rows]]


def inserted(at, *extra, separator=","):
    return [*lines(separator)[:at], *extra, *lines(separator)[at:]]


def cells(table):
    return table.names, list(zip(*map(table.written, table.names), strict=True))


ALIGNED = ["".join(f"{cell:>9}" for cell in row) for row in [NAMES, *ROWS]]
PUBLISHED = {
    "long preamble": inserted(0, *(f"# It's \"note {n}, of, many" for n in range(150))),
    "percent comments": inserted(0, "% Made by hand", "%"),
    "slashes": inserted(0, "// Made by hand"),
    "comment below the header": inserted(1, "# calibrated, twice, today"),
    "comments in the body": inserted(70, "#", "#gauge moved", '# a "new, start', "#3.5,1,east"),
    "last comment": inserted(81, "# end"),
    "source below": inserted(81, "", "Source: Office of Rivers, 2024", "(80 rows)"),
    "units": inserted(1, "m,m/s,"),
    "units in brackets": inserted(1, "[m],[1/s],[-]"),
    "no units": inserted(1, "-,-,-"),
    "units and methods": inserted(1, "m,m/s,name", "Avg,Smp,Smp"),
    "types": inserted(1, "float,float,string"),
    "orange": inserted(1, "c\tc\td", "\t\tclass", separator="\t"),
    "usgs": ["# Survey", *inserted(1, "5n\t14n\t10s", separator="\t")],
    "ruled": [ALIGNED[0], "  -------  -------  -------", *ALIGNED[1:]],
    "aligned below comments": ["# Three short words", "#", "#" + ALIGNED[0], *ALIGNED[1:]],
    "aligned below a title": ["Gauges of the upper river", "", *ALIGNED],
    "spaces and a tab": [line.replace(",", "   ", 1).replace(",", "\t") for line in lines()],
    "tabs in some rows": [line.replace(",", " \t"[n % 2]) for n, line in enumerate(lines())],
    "a late doubled tab": [*lines("\t")[:-1], "\t\t".join(ROWS[-1])],
    "late spaces": [*lines("\t")[:-1], "  ".join(ROWS[-1])],
    "arff": [
        "% Rivers",
        "@RELATION r",
        *(f"@attribute '{n}' real" for n in NAMES),
        "@DATA",
        *lines()[1:],
    ],
}


@pytest.mark.parametrize("known", [(), ("site",)])
@pytest.mark.parametrize("form", PUBLISHED)
def test_what_surrounds_the_rows_is_not_read(read, form, known):
    assert cells(read("\n".join(PUBLISHED[form]) + "\n", *known)) == (NAMES, ROWS)


@pytest.mark.parametrize("form", PUBLISHED)
def test_a_stream_has_the_same_rows_and_lines(read, saved, monkeypatch, form):
    monkeypatch.setattr("gramian._tables.table.BATCH_ROWS", 7)
    whole = read(text := "\r\n".join(PUBLISHED[form]))
    assert cells(whole) == (NAMES, ROWS)
    batches = list(stream_source(saved(text)))
    assert [row for batch in batches for row in cells(batch)[1]] == ROWS
    assert [line for batch in batches for line in batch.lines] == whole.lines.tolist()
    assert PUBLISHED[form][whole.lines[41] - 1].strip().startswith(ROWS[41][0])


@pytest.mark.parametrize("known", [(), ("y",)])
@pytest.mark.parametrize("first", ["#ff0000", "#N/A", "# 1 fan", "%share", "//server"])
@pytest.mark.parametrize("every", [1, 5])
def test_a_row_may_start_like_a_comment(read, first, every, known):
    rows = [(first if n % every == 0 else "plain", f"{n}.5", "ab"[n % 2]) for n in range(30)]
    assert cells(read([("tag", "x", "y"), *rows], *known)) == (("tag", "x", "y"), rows)


@pytest.mark.parametrize("name", ["# of rooms", "#rooms", "% fat", "#"])
def test_a_name_may_start_like_a_comment(read, name):
    assert read(f"{name},y\n1.5,2\n3,7\n").names == (name, "y")


def test_a_slip_in_the_first_row_is_no_row_of_units(read):
    assert len(read("x,y\nunknown,a\n2.5,b\n3,a\n4,b\n5,a\n", "y")) == 5
    assert len(read("x,y\n4O,c\n2.5,b\n3,a\n4,b\n5,a\n", "y")) == 5


def test_dashes_are_a_row_where_they_mark_missing_values(read):
    assert len(read("x,y\n-,-\n2.5,1\n3,2\n4,-\n5,3\n", "y")) == 5
    assert len(read("x\n-\n2.5\n3\n4\n5\n", "x")) == 5


@pytest.mark.parametrize("separator", ",\t")
@pytest.mark.parametrize(
    "quoted", [{3: '"{}'}, {3: '"{}', 70: '{}"'}, {3: '"{}', 4: '{}"'}, {79: '"{}'}, {3: '{} 5" a'}]
)
def test_a_stray_quote_is_a_character(read, separator, quoted):
    rows = [(*row[:2], quoted.get(n, "{}").format(row[2])) for n, row in enumerate(ROWS)]
    assert cells(read("\n".join(lines(separator, rows)), "site")) == (NAMES, rows)


def test_a_quoted_cell_may_have_lines_that_look_like_comments_or_rows(read):
    rows = [(f"n{n}", "Main St\n# 4, rear\n\nOslo, Norway") for n in range(9)]
    assert cells(read([("name", "address"), *rows], "name")) == (("name", "address"), rows)


def test_aligned_cells_may_hold_spaces(read):
    rows = [("New York", "1.5"), ("Oslo", "22"), ("Rio de Janeiro", "3")] * 3
    aligned = "".join(f"{a:<18}{b}\n" for a, b in [("home city", "x"), *rows])
    from_r = '"home city" "x"\n' + "".join(f'"{n}" "{a}" {b}\n' for n, (a, b) in enumerate(rows))
    assert cells(read(aligned)) == (("home city", "x"), rows)
    assert read(from_r).written("home city") == [a for a, _ in rows]


def test_aligned_numbers_may_have_decimal_commas(read):
    assert cells(read("a b\n1,5 2\n-3,25 4\n7,5 1\n"))[1] == [
        ("1,5", "2"),
        ("-3,25", "4"),
        ("7,5", "1"),
    ]
    assert read("Two words\nat,x\n2024-01-02 12:30,5\n2024-01-03 12:30,6\n").names == ("at", "x")


def test_tabs_alone_separate_cells_with_spaces(read):
    rows = [("Ann Lee", "2024-01-02 12:30", "1 2"), ("Bo Ek", "2024-01-03 08:00", "3 4")] * 3
    assert cells(read([("name", "at", "pair"), *rows], separator="\t"))[1] == rows


@pytest.mark.parametrize(
    ("words", "encoding"),
    [
        ("Łódź Kraków Poznań", "cp1250"),
        ("Москва Казань", "cp1251"),
        ("Tromsø Bodø", "cp1252"),
        ("Århus Køge Næstved", "cp1252"),
        ("Größe Füße", "cp1252"),
        ("m² °C µg/m³", "cp1252"),
        ("Αθήνα Πάτρα", "cp1253"),
        ("evet hayır", "cp1254"),
        ("חיפה ירושלים", "cp1255"),
        ("القاهرة دمشق", "cp1256"),
        ("Rīga Liepāja", "cp1257"),
        ("東京 大阪", "cp932"),
        ("北京 上海", "gbk"),
        ("서울 부산", "cp949"),
        ("台北 高雄", "cp950"),
    ],
)
def test_code_pages_are_told_apart_among_digits(read, words, encoding):
    cities = words.split() * 30
    text = "x,city\n" + "".join(f"{n / 7},{city}\n" for n, city in enumerate(cities))
    with pytest.warns(UserWarning, match="is not UTF-8, .* use --encoding"):
        assert read(text.encode(encoding)).written("city") == cities


def test_an_encoding_that_is_given_is_not_detected(read):
    content = "x,city\n1,Москва\n2,Уфа\n".encode("koi8-r")
    assert read(content, encoding="koi8-r").written("city") == ["Москва", "Уфа"]
    with pytest.raises(ValueError, match=r"line 2: the text is not utf-8. .*--encoding"):
        read(content, encoding="utf-8")
    for name in "klingon", "zlib":
        with pytest.raises(ValueError, match=f"--encoding takes a name .* not '{name}'"):
            read(content, encoding=name)
