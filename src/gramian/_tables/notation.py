"""How people write one cell: a name, a gap, a category, a number, a Boolean or a date."""

import math
import re
import unicodedata
from datetime import UTC, datetime

GAPS = frozenset({"", "?", "na", "n/a", "n.a.", "nan", "nat", "null", "<na>", "#n/a", "\\n"})
# These can name a category or a class, so they are gaps only among numbers and dates.
FIGURE_GAPS = GAPS | {"none", "-", "--", "–", "—", ".", "#div/0!", "#value!", "#num!", "#ref!"}
BOOLEANS = {
    **dict.fromkeys(("true", "t", "yes", "y", "1"), 1.0),
    **dict.fromkeys(("false", "f", "no", "n", "0"), 0.0),
}
POINT, COMMA = ".", ","
DAY_FIRST, MONTH_FIRST = "day first", "month first"
SECONDS_PER_DAY = 86_400

_SHORT_NUMBER = re.compile(r"(?:\+|(-))?0*([0-9]{1,30})(?:[.,]0{1,2}|[.,]([0-9]{1,2}))?")
_SPACES = " \u00a0\u202f\u2009'’"


def fold(text: str) -> str:
    """The text without what people do not mean by it: letter case, spacing and Unicode forms."""
    return " ".join(unicodedata.normalize("NFKC", text).split()).casefold()


def key(text: str) -> str:
    """What the spellings of one category share, and "" for a gap. 7, 07 and 7.0 are the same."""
    folded = fold(text)
    if short := _SHORT_NUMBER.fullmatch(folded):
        sign, whole, fraction = short.groups("")
        return f"{sign}{whole}.{fraction}".removesuffix(".")
    return "" if folded in GAPS else folded.removesuffix(".") or folded


def name_key(name: str) -> str:
    """What the spellings of a column's name share: "Total Rooms" is total_rooms."""
    return re.sub(r"(?<=\w)[ _-]+(?=\w)", "", fold(name))


def digits_pattern(decimal: str) -> str:
    """Unsigned numbers with this decimal mark, in the syntax that Python and Polars share."""
    groups = f"[{COMMA if decimal == POINT else POINT}{_SPACES}]"
    grouped = f"[1-9][0-9]{{0,2}}(?:{groups}[0-9]{{3}})+"
    if decimal == POINT:
        # In India the groups before the last have two digits.
        grouped += "|[1-9][0-9]?(?:,[0-9]{2})+,[0-9]{3}"
    digits = f"(?:{grouped}|[0-9]+)(?:[{decimal}][0-9]*)?|[{decimal}][0-9]+"
    return f"(?:{digits})(?:[eE][-+]?[0-9]+)?"


_DIGITS = {mark: re.compile(digits_pattern(mark)) for mark in (POINT, COMMA)}
_PLAIN = {
    POINT: str.maketrans("", "", COMMA + _SPACES),
    COMMA: str.maketrans(COMMA, POINT, POINT + _SPACES),
}
CURRENCIES = frozenset("$€£¥₹")
_RAISED = re.compile("[¹²³⁰-₉①-⓿]")
_SIGNED = re.compile(r"\((.*)\)|[-−–] ?(.*)|(.*)-")
# Any other word needs its space: 4O is a slip, and 1st and 10B are names.
_ATTACHED = "kg|mg|lbs?|oz|km|cm|mm|ft|ml|ms|min|hp|kwh?|mph|°[cf]?"
_UNIT = re.compile(
    r"[-−(]?([$€£¥₹]) ?[-−]?[0-9.].*"
    rf"|.*[0-9](?: ?([%$€£¥₹]|{_ATTACHED})| ([^\W\d]{{1,5}}))\)?"
)


def unit(text: str) -> str:
    """The currency, percent sign or short word beside a number."""
    found = _UNIT.fullmatch(fold(text))
    return "".join(found.groups("")) if found else ""


def number(text: str, decimal: str = POINT, unit: str = "") -> float | None:
    """NaN for a gap, and None for what is no finite number. 12% is 0.12, as in a spreadsheet."""
    # Folding would make 102 of 10².
    if _RAISED.search(text):
        return None
    text = fold(text)
    if text in FIGURE_GAPS:
        return math.nan
    divisor = 100 if unit == "%" and unit in text else 1
    text = text.replace(unit, "", 1).strip()
    if negative := _SIGNED.fullmatch(text):
        text, divisor = "".join(negative.groups("")).strip(), -divisor
    elif text.startswith("+"):
        text = text[1:]
    if not _DIGITS[decimal].fullmatch(text):
        return None
    value = float(text.translate(_PLAIN[decimal])) / divisor
    return value if math.isfinite(value) else None


_MONTHS = "january february march april may june july august september october november december"
_MONTH_NUMBERS = {
    name[:length]: at for at, name in enumerate(_MONTHS.split(), 1) for length in (3, 4, 9)
}
_CLOCK = (
    r"(?:(?:t|,? )(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d(?:\.\d+)?))?"
    r" ?(?P<half>[ap]m)? ?(?:z|utc|gmt|(?P<east>[-+])(?P<hours>\d\d):?(?P<minutes>\d\d)?)?)?"
)
_DATES = [
    re.compile(pattern + _CLOCK, re.ASCII)
    for pattern in (
        r"(?P<year>\d{4})(?P<mark>[-/.])(?P<month>\d\d?)(?P=mark)(?P<day>\d\d?)",
        r"(?P<year>(?:19|20)\d\d)-(?P<month>\d\d)(?P<day>)",
        r"(?P<first>\d\d?)(?P<mark>[-/])(?P<next>\d\d?)(?P=mark)(?P<year>\d{4}|\d\d)",
        # With points the day always leads, and 1.2.10 is rather a version.
        r"(?=\d\d\.\d\d|.*\.\d{4})(?P<day>\d\d?)\. ?(?P<month>\d\d?)\. ?(?P<year>\d{4}|\d\d)",
        r"(?P<day>\d\d?)[- ](?P<month>[a-z]{3,9})\.?,?[- ](?P<year>\d{4}|\d\d)",
        r"(?P<month>[a-z]{3,9})\.? (?P<day>\d\d?),? (?P<year>\d{4})",
    )
]


def date(text: str, order: str = DAY_FIRST) -> float | None:
    """Days since 1970 in UTC, NaN for a gap, and None for what is no date."""
    text = fold(text)
    if text in FIGURE_GAPS:
        return math.nan
    found = next(filter(None, (pattern.fullmatch(text) for pattern in _DATES)), None)
    if found is None:
        return None
    parts = found.groupdict("")
    if "first" in parts:
        pair = parts["first"], parts["next"]
        parts["day"], parts["month"] = pair if order == DAY_FIRST else pair[::-1]
    try:
        return _seconds(parts) / SECONDS_PER_DAY
    except ValueError:
        return None


def _seconds(parts: dict[str, str]) -> float:
    year, hour = int(parts["year"]), int(parts["hour"] or 0)
    if len(parts["year"]) == 2:
        # The rule of POSIX.
        year += 2000 if year < 69 else 1900
    if parts["half"]:
        hour = hour % 12 + 12 * (parts["half"] == "pm")
    month = _MONTH_NUMBERS.get(parts["month"]) or int(parts["month"])
    day, minute = int(parts["day"] or 1), int(parts["minute"] or 0)
    moment = datetime(year, month, day, hour, minute, tzinfo=UTC)
    ahead = 3600 * int(parts["hours"] or 0) + 60 * int(parts["minutes"] or 0)
    offset = -ahead if parts["east"] == "-" else ahead
    return moment.timestamp() + float(parts["second"] or 0) - offset


def is_figure(text: str) -> bool:
    """Whether the cell is a number or a date in any notation."""
    beside = unit(text)
    value = number(text, POINT, beside)
    if value is not None:
        return not math.isnan(value)
    readings = number(text, COMMA, beside), date(text, DAY_FIRST), date(text, MONTH_FIRST)
    return any(reading is not None for reading in readings)
