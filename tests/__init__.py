import os

# Before torch is imported. Tests run in parallel processes, where a thread that spins takes a core from another test.
os.environ.setdefault("GOMP_SPINCOUNT", "300")
