"""What runs our loops fast: the compiler, SIMD vectors and threads. Knows nothing of compression."""
