"""How K is computed: tiles, the row cache, precision, the memory budget and threads."""
