"""What runs the loops and networks: numba, SIMD, threads and sessions. It may change, if no bit does."""
