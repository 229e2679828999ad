"""Batched environments whose state and results are tensors on one device."""
