"""The CPU back end: problem -> tasks of a vector kernel that Numba compiles for this host."""
