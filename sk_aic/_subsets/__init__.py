"""Which subsets are candidates: rules, counting, listing and ranking."""
