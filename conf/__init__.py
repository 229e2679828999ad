"""The default settings, as YAML files, and what Hydra needs for a sweep."""
