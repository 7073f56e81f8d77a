"""What any runbook needs, with no word of machines: input, policy, calls, approval, status and endings."""
