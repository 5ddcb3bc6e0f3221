"""Plots, as scikit-learn `Display` classes."""
