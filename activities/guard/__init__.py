"""The guard, as an outside system to the runs, and the outside as the guard sees it."""
