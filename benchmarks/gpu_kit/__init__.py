"""One archive that runs the GPU tests and benchmarks on a host with no network access."""
