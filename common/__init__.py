"""Messages, ids, configuration, units and logging, shared by every other package."""

VERSION = "0.2.0"
