"""Benchmarks. Each times pointmix and its baselines side by side, in one run."""
