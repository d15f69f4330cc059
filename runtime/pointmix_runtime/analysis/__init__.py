"""Per-cloud network analysis: inference, its cache, and scheduling of cache misses."""
