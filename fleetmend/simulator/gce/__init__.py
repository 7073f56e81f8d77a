"""A small Compute Engine on loopback: its REST API, and VMs whose Local SSD is real files behind real SSH."""
