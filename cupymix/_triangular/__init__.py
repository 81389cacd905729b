"""Cholesky factors and triangular products, on the CPU, on a GPU, or streamed through GPUs."""
