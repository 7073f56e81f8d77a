"""A node that an earlier run left out of service."""
