"""What runs for long: the worker and the embedded server."""
