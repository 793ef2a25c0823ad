"""What ranks send each other at a commit, and at the start of a generation."""
