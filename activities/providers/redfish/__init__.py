"""Machines on bare metal, through their BMCs."""
