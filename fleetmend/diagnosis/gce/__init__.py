"""Compute Engine's rules: what may be reported, whether a call has arrived, and how far a repair has got."""
