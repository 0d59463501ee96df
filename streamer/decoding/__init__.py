"""From messages and rows to events with keys and features."""
