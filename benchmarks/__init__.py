"""Side-by-side timings. Run `python -m benchmarks --help` from the top of the checkout."""
