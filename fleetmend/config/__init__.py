"""The config file: its keys, how it is read, and the policy that follows from it."""
