"""Loading networks from published checkpoints and from bundles."""
