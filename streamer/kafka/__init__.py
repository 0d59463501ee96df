"""The broker: its clients, the event topics as a source, and the versions topic."""
