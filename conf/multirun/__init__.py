"""What Hydra reads for a sweep."""
