"""May this machine be disrupted now? The guard's whole judgement, with no clock and no I/O."""
