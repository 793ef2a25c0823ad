"""Takes a process out of one generation's process group, and into the next."""
