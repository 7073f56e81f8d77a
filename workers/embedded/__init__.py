"""A Temporal server for one machine, shared by every fleetmend process that uses the same state_dir."""
