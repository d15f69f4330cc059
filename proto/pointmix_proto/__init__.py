"""Definitions shared by clients and servers: types, limits, errors and the wire codec."""

__version__ = "0.1.0"
"""The installed version of pointmix."""
