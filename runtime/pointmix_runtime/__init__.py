"""Geometry kernels, mixing methods, bundles, the analysis cache and engines."""
