"""What `fleetmend demo` plays."""
