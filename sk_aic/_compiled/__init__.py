"""How kernels are compiled, and the kernels that search and inference share."""
