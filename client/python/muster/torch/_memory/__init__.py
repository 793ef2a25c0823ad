"""Commits in memory that the agent holds, which outlasts the process."""
