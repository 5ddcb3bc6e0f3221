"""Random intercepts: exactly for least squares, and by Laplace's approximation otherwise."""
