"""Ascend NPUs whose probes fail."""
