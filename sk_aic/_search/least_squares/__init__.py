"""The compiled search over residual sums of squares."""
