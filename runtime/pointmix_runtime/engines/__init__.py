"""Engines run one dense network each. Geometry runs on the CPU, so all engines get the same inputs.

A module or package here that defines `PROVIDER` is a built-in engine, with the module's name.
"""
