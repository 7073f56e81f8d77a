"""A module per runbook, their base, and the steps that they share. Nothing here does I/O."""
