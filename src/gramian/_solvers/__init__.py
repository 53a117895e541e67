"""Arrays in; a solution and its certificate out."""
