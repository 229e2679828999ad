"""Playing a policy for a score."""
