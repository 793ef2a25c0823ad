"""A State on disk."""
