"""What any run judges for itself, whatever its runbook."""
