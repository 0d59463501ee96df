"""`freshrank init`: a config, from samples of the events."""
