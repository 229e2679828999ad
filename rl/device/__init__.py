"""Graphs, ranks, memory, seeds, and statistics that stay on the device."""
