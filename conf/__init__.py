"""The default settings, as YAML files."""
