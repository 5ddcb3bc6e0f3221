"""The stages of a fit, in order: prepare, rank, weigh. `run` chains them."""
