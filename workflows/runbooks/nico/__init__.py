"""A NICo site's hosts, and the release of their instances."""
