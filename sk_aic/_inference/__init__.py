"""Akaike weights, importance and averages, always over all candidates."""
