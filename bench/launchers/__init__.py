"""Ways to start the same job, with one rank on each host."""
