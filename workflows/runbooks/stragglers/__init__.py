"""A workload that is slow."""
