"""The commands that know a vendor. They build on `cli`, which has only their names, in `main.py`."""
