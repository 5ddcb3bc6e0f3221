"""Linear algebra that knows nothing of families or searches."""
