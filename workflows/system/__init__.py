"""The long-lived workflows: the guard, the intakes, each machine's record, and notices."""
