import warnings

# cryptography warns of asyncssh's type aliases while they are imported.
with warnings.catch_warnings():
    warnings.filterwarnings("ignore", "DSA is deprecated")
    import asyncssh  # noqa: F401
