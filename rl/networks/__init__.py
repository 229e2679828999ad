"""Encoders, heads and the policies made of them."""
