"""The loop, with no files."""
