"""The command line and the demo."""

__version__ = "0.1.0"
