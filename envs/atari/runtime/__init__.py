"""Build the kernel for a device, and launch it on batches of consoles."""
