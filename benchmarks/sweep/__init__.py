"""Every step and interface, each beside a baseline in the same run."""
