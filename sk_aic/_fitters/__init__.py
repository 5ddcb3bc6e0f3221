"""Fitting and scoring any subset."""
