"""A module for each shape of document. None raises: what cannot be read becomes an alert with that disposition."""
