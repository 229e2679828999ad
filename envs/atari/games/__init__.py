"""ROMs, their rules and an env's settings, packed into the struct that the kernel reads. Nothing here emulates."""
