"""Whoever has the machines and can act on them."""
