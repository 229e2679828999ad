"""The default settings, as YAML that Hydra composes. It finds them through this package."""
