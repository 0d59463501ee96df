"""Every setting, and how a YAML file becomes a `Config`."""
