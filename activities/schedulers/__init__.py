"""Cordon and drain, whichever scheduler a pool has."""
