"""What the fast paths share. Numba is imported only when a kernel first runs."""
