"""The reading process: it puts a source's events in order, and hands them to the loop."""
