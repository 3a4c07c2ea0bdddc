"""The only layer that writes the engine's tables, and the only raw SQL. `sql/` holds the functions."""
