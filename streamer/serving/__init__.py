"""The parts of `streamer.ranker`."""
