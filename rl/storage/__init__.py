"""What is kept of play."""
