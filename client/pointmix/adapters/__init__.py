"""Adapters between a mixer and the batches and loaders of training frameworks."""
