"""The host's side of a run. Everything here belongs to one event loop."""
