"""Geometry on the CPU, compiled by Numba.

The inner loops are written for LLVM's auto-vectorizer. They read planar (3, N) coordinates, count
from zero, and reduce over integers: non-negative floats have the same order as their integer bit
patterns, and an integer minimum vectorizes without fast-math. The explicit integer casts are
deliberate: they keep vector lanes narrow, and an unsigned index skips Numba's check for negative
indices. Kernels do not check bounds, so callers validate their arguments.

A flat batch is a (P, D) array of concatenated clouds: cloud i is points[offsets[i]:offsets[i + 1]].
A row is one cloud of the result. M is the number of rows or clouds that a call processes, and S is
the number of source clouds of a row.
"""
