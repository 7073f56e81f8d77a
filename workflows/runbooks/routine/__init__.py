"""Everyday work on a node, which is for no fault."""
