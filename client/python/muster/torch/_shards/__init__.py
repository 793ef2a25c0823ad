"""State of which each rank holds a part. Importing these modules takes a second."""
