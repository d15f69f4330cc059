"""Operating system services: CPU limits, the allocator and atomic file writes."""
