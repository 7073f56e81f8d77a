"""A Compute Engine VM with a faulty host or GPU."""
