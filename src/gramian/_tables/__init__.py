"""Reading tables, and their fitted preprocessing as plain data."""
