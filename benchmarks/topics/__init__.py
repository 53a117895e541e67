"""Each module here has a `measure(data: Path) -> list[Comparison]`, and is found by its name."""
