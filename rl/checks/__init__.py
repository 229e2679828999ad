"""Checks that users run: of an agent, of a GPU, and of a policy in ALE."""
