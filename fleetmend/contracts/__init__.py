"""The models that cross a process boundary: requests, results, policy and what activities exchange."""
