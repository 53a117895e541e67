"""What a column is, judged by its name and by all of its cells."""

import re
from collections import Counter
from dataclasses import replace
from datetime import date
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gramian._tables import notation, outliers, parsing
from gramian._tables.columns import Column, new_column
from gramian._tables.parsing import Parsed, as_lines
from gramian._tables.table import Table, factorize
from gramian._tables.wording import notice, quoted
from gramian._types import Floats, Indices

# This many cells, spread over the column, tell whether it is worth parsing as numbers or dates.
SAMPLE_CELLS = 100
# Words are errors in a column of numbers or dates if they are this small a share of it,
MAX_UNPARSED_SHARE = 0.1
# or if they are this few different words, among more different numbers than codes would be.
MAX_UNPARSED_WORDS, MAX_CODES = 3, 10
# From this share of numbers on, taking a column for categories is worth a notice.
MIN_MIXED_SHARE = 0.2
# Two digits give the years that lie nearest to this one. Tables reach back further than ahead.
USUAL_YEAR = 1995
# Spellings are two categories if another column tells their rows apart this surely, and this well.
CASE_P_VALUE, CASE_AUC, CASE_TESTS = 1e-3, 0.75, 10

FIRST_COMPACT_DATE = 190_001
SEASON = re.compile(r"\s*(?:19|20)(\d\d)[-/](\d\d)\s*")
TWO_DIGIT_YEAR = re.compile(r"(?im)^(?!.*\d{4}(?<![.+]\d{4})).*?[-/. ](\d\d)(?:,? \d+:.*)?\s*$")
BIRTH = re.compile(r"(?i)birth|born|dob|geburt|naissance|nacimiento")
REGIONS = {"EU", "EMEA", "APAC", "LATAM", "EUROPE", "ASIA"}

# With fewer rows, anything may be distinct by chance.
MIN_ROWS = 10
# Measurements drawn from a range of r whole numbers would repeat about n² / 2r times in n rows.
# Where this many repeats are expected and none occurs, the numbers were assigned.
EXPECTED_REPEATS = 10
# Rows that were pasted twice do not make their number a measurement.
MIN_DISTINCT_SHARE = 0.95
# Telephone, card and account numbers are all of one length, which is at least this.
MIN_DIGITS = 10

LEADING_ZERO = re.compile(r"\n0[0-9]{3,}\n")
_ID = re.compile(r"(^|[\W_])(?i:id|uuid|guid)$|[a-z](Id|ID)$|^(?i:id)[\W_]")
_COUNTER = re.compile(
    r"(?i)(^|[\W_])(index|idx|key|no|nr|row|serial|ref|code|number|ssn|phone)\.?$"
    r"|^(#|record|order|invoice|ticket|case|sample|account|customer|patient|subject|user)$"
)
_POSTAL = re.compile(r"(?i)(^|[\W_])(zip5?|plz|fips|postal|(zip|post|postal|pin|area)[\W_]?code)$")
_PANDAS_INDEX = re.compile(r"|Unnamed: 0(\.\d+)*|__index_level_\d+__")
_AMOUNT = re.compile(
    r"(?i)(^|[\W_])(age|count|total|quantity|amount|price|cost|income|salary|revenue|population"
    r"|area|sqft|weight|mass|height|length|width|mileage|size|score|volume|speed|visit)s?($|[\W_])|^(n|num|number.of|#.of)[\W_]"
)
_AXIS = re.compile(
    r"(?i)(^|[\W_])(year|yr|quarter|month|week|day|date|hour|minute|second|time|timestamp|period"
    r"|dose|depth|distance|frequency|wavelength|temperature)s?($|[\W_])|^[txyz]$"
)


def as_numbers_or_dates(table: Table, name: str) -> Parsed | None:
    """The column, perhaps with cells that could not be parsed, or None if it holds words."""
    column = new_column(name, "number", dialect=table.dialect)
    cells = table.text(name) if table.holds_text(name) else []
    if np.isinf(parsing.plain_numbers(as_lines(cells))).any():
        sample = [c for c in _sample(table.distinct(name)[0]) if not notation.is_missing(c)]
        found = Counter(filter(None, map(notation.kind_of, sample)))
        if not found or all(map(_is_season, sample)):
            return None
        kind, unit = _commonest(found)
        century = _century(name, cells) if kind == "date" else column.century
        column = replace(column, kind=kind, unit=unit, century=century)
    parsed = parsing.read(table, column)
    return parsed if _is_mostly_parsed(table, parsed) else None


def as_compact_dates(table: Table, numbers: Parsed) -> Parsed | None:
    """Whole numbers such as 20240131 or 202401, if nearly all are in the calendar."""
    name, sample = numbers.column.name, _sample(numbers.distinct[numbers.distinct != 0].tolist())
    if len(sample) < 3 or sample[-1] < FIRST_COMPACT_DATE or is_named_key(name):
        return None
    if (numbers.distinct % 1).any():
        return None
    if np.mean([notation.date(str(value)) is None for value in sample]) > MAX_UNPARSED_SHARE:
        return None
    return parsing.read(table, new_column(name, "date", dialect=table.dialect))


def as_numbers(table: Table, name: str) -> Parsed:
    """A column that has to be one of numbers or dates."""
    column = new_column(name, "number", dialect=table.dialect)
    return as_numbers_or_dates(table, name) or parsing.read(table, column)


def as_categories(table: Table, name: str, *, declared: bool = False) -> Column:
    """`declared` is whether the user has called the cells categories."""
    texts, codes = table.distinct(name, str.strip)
    words = [text for text in texts if notation.key(text)]
    literal = tuple(t for t in ("NA", "Na", "na") if t in texts and _is_code(t, words, declared))
    column = new_column(name, "category", literal=literal)
    return replace(column, cased=_case_matters(table, column, texts, codes))


def warn_of_mixed_column(table: Table, name: str) -> None:
    """A column that is taken for categories although many of its cells are numbers."""
    texts, codes = table.distinct(name)
    numbers = np.array([notation.number(text) is not None for text in texts])[codes]
    words = ~numbers & ~np.array(list(map(notation.is_missing, texts)))[codes]
    if words.any() and numbers.sum() >= MIN_MIXED_SHARE * (numbers.sum() + words.sum()):
        row = int(words.argmax())
        notice(
            f"{table.place(row)}, column {quoted(name)}: {quoted(texts[codes[row]])} is not a "
            f"number, like {words.sum():,} cells in all, so the column is taken for categories. "
            + table.advice("If they mark missing values, name them in --missing.")
        )


def _commonest(found: Counter[Any]) -> tuple[Any, str]:
    """A kind and a unit. A currency counts even if most cells leave it out."""
    (kind, unit), _ = found.most_common(1)[0]
    if kind == "time" and ("number", notation.DAYS) in found:
        return "number", notation.DAYS
    currency = next((other for _, other in found if other in notation.CURRENCIES), "")
    return kind, unit or currency * (kind == "number")


def _is_season(cell: str) -> bool:
    """2010-11 is no November if every cell spans two years."""
    return bool((years := SEASON.fullmatch(cell)) and (int(years[2]) - int(years[1])) % 100 == 1)


def _sample(cells: list[Any]) -> list[Any]:
    return cells[:: len(cells) // SAMPLE_CELLS + 1]


def _is_mostly_parsed(table: Table, parsed: Parsed) -> bool:
    """Whether the cells that could not be parsed, if any, are too few to make it one of words."""
    column, unparsed = parsed.column, np.isinf(parsed.values)
    count, present = np.count_nonzero(unparsed), len(parsed.present)
    if count <= MAX_UNPARSED_SHARE * (present + count) or not table.holds_text(column.name):
        return True
    # "1 year", "2 years" and "10+ years" are categories.
    if column.unit.isalpha():
        return False
    words = set(np.array(table.text(column.name), object)[unparsed])
    few_words = len(words) <= MAX_UNPARSED_WORDS and len(parsed.distinct) > MAX_CODES
    return few_words or bool(count <= MAX_UNPARSED_WORDS and count < present)


def _century(name: str, cells: list[str]) -> int:
    """The first of the hundred years around the column's, which start after its longest pause."""
    text = "\n".join(set(cells))
    if len(short := np.unique(np.array(TWO_DIGIT_YEAR.findall(text), int))):
        pauses = (short - np.roll(short, 1) - 1) % 100
        middle = short[pauses.argmax()] + (99 - pauses.max()) / 2
        middle += 100 * round((USUAL_YEAR - middle) / 100)
    else:
        years = np.unique(np.array(re.findall(r"(?<![\d.])[12]\d{3}", text) or [USUAL_YEAR], float))
        middle = sum(outliers.inlier_range(years)) / 2
    return min(int(middle) - 49, date.today().year - 99) if BIRTH.search(name) else int(middle) - 49


def _is_code(text: str, words: list[str], declared: bool) -> bool:
    """Whether NA is spelt like the column's other codes: EU and AS, or K and Cl for sodium."""
    if declared or not REGIONS.isdisjoint(map(str.upper, words)):
        return any(word[0].isalpha() for word in words)
    style = str.isupper if text.isupper() else str.islower if text.islower() else str.istitle
    alike = all(len(word) <= 5 and word.isalpha() and style(word) for word in words)
    pairs = any(len(word) == 2 for word in words)
    return alike and pairs and not any(word.lower() in ("yes", "no") for word in words)


def _case_matters(table: Table, column: Column, texts: list[str], codes: Indices) -> bool:
    """Whether two spellings of one category have different rows, by Mann and Whitney's test."""
    cased, places = factorize(map(replace(column, cased=True).key, texts))
    rows, counts = places[codes], np.bincount(places[codes])
    usual: dict[str, int] = {}
    rivals = [
        (first, at)
        for at in np.argsort(-counts, kind="stable").tolist()
        if (first := usual.setdefault(key := cased[at].casefold(), at)) != at
        and counts[at] >= outliers.MIN_DISTINCT
        and not (len(key) > 1 and key in notation.BOOLEANS)
    ]
    if not rivals:
        return False
    from scipy.stats import mannwhitneyu

    others = [_ranks(table, name) for name in _sample(list(table.names)) if name != column.name]
    # A row number tells apart the rows of two files that were joined.
    others = [other for other in others if not (np.diff(other) > 0).all() and np.ptp(other)]
    for first, second in rivals[:CASE_TESTS] if others else ():
        test = mannwhitneyu(*(np.array(others).T[rows == at] for at in (first, second)))
        auc = 0.5 + np.abs(test.statistic / (counts[first] * counts[second]) - 0.5)
        if (auc[test.pvalue * len(others) < CASE_P_VALUE] > CASE_AUC).any():
            return True
    return False


def _ranks(table: Table, name: str) -> Indices:
    """Each row's place in the order of the numbers, or else of the words."""
    texts, codes = factorize(notation.fold(str(cell)) for cell in table.cells[name].tolist())
    order = [(notation.number(text) or 0, text) for text in texts]
    return np.argsort(sorted(range(len(texts)), key=order.__getitem__))[codes]


def name_may_decide(name: str) -> bool:
    """Whether the name may decide what a column of numbers is. Most that end in a digit do not."""
    quiet = name[-1:].isdigit() and name.isalnum() and name[:3].lower() != "zip"
    return not quiet and (is_named_key(name) or is_named_postal(name))


def is_named_amount(name: str) -> bool:
    return bool(_AMOUNT.search(name)) and not is_named_key(name)


def is_named_key(name: str) -> bool:
    """`name` is "" if the header gives none, as pandas and R do above row numbers."""
    return is_named_index(name) or is_named_id(name) or bool(_COUNTER.search(name))


def is_named_index(name: str) -> bool:
    return bool(_PANDAS_INDEX.fullmatch(name))


def is_named_id(name: str) -> bool:
    return bool(_ID.search(name))


def is_named_time(name: str) -> bool:
    return bool(re.search("(?i)time|hour|hhmm", name))


def is_named_postal(name: str) -> bool:
    return bool(_POSTAL.search(re.sub("(?<=[a-z])(?=[A-Z])", " ", name)))


def is_row_number(name: str, values: Floats, distinct: Floats, *, by_class: bool) -> bool:
    """Whether whole numbers are a row number or a key. The rows may be sorted `by_class`."""
    if is_named_index(name):
        return True
    rows, named = len(values), is_named_key(name)
    # A row number starts again where two files were joined.
    if named and rows >= MIN_ROWS and np.mean(np.diff(values) == 1) >= MIN_DISTINCT_SHARE:
        return True
    if rows < MIN_ROWS or len(distinct) < MIN_DISTINCT_SHARE * rows:
        return False
    if named or is_named_amount(name) or _AXIS.search(name):
        return named
    low, high, repeats = distinct.item(0), distinct.item(-1), rows - len(distinct)
    span, digits = high - low + 1, len(f"{high:.0f}")
    assigned = span == len(distinct) or rows**2 / (2 * span) >= EXPECTED_REPEATS * (1 + repeats)
    # Unix times, in seconds or their thousandths, have a fixed length too.
    is_time = digits % 3 == 1 and high < 2 * 10 ** (digits - 1)
    # The numbers of different cards have 14 to 16 digits.
    is_long = digits >= MIN_DIGITS and low >= 10 ** min(digits - 1, 13) and not is_time
    ascending = by_class and rows >= 2 * MIN_ROWS and (values[1:] > values[:-1]).all()
    return bool(assigned or is_long or ascending)


def is_mostly_unique(rows_with_each: NDArray[np.intp]) -> bool:
    """Whether most rows have a category of their own."""
    rows = rows_with_each.sum()
    return bool(rows >= MIN_ROWS and 2 * np.count_nonzero(rows_with_each == 1) > rows)
