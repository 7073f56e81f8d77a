"""Judgement, as pure functions and tables. Activities fetch and act; workflows order the steps."""
