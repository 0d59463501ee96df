"""Settings of the server and of the daemon's own port."""

from streamer.config_types import Name, Section


class ServeConfig(Section):
    host: Name = "127.0.0.1"


class MonitorConfig(Section):
    host: Name = "127.0.0.1"
