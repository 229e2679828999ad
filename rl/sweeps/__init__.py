"""A sweep's jobs: which directory each has, and how they are run."""
