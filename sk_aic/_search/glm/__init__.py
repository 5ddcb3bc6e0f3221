"""The compiled search over the likelihoods that can be written as counts in cells."""
