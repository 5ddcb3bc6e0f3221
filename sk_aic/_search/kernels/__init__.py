"""Compiled code. Importing any of it imports Numba, so small problems never do."""
