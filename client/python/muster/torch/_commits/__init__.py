"""What a commit keeps in memory."""
