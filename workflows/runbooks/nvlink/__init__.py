"""The NVLink partitions of a NICo site."""
