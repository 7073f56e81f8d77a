"""The Python client. It needs only contracts and config, and imports no vendor library."""
