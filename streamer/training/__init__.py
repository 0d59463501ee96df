"""The parts of `streamer.loop`."""
