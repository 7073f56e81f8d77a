"""What a probe and the tests say of a machine, and the least that cures it."""
