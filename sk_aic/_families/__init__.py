"""Scorers: each fits and scores any subset of terms under one distribution."""
