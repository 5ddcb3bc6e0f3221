"""Checked input in; terms, constraints and a numeric matrix out. Replayed at `predict`."""
