"""The columns that flags such as `--keep id,name --keep date` name."""

from collections.abc import Sequence

from gramian._tables.table import Table


def split_names(lists: Sequence[str]) -> list[str]:
    return [name.strip() for text in lists for name in text.split(",") if name.strip()]


def find_columns(table: Table, lists: Sequence[str]) -> list[str]:
    """A name with a comma needs a flag to itself."""
    names = (
        name for text in lists for name in ([text] if table.has(text) else split_names([text]))
    )
    return list(dict.fromkeys(map(table.find, names)))
