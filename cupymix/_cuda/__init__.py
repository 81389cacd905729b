"""Compiling, caching and launching kernels. CuPy and NVRTC are imported only when first needed."""
