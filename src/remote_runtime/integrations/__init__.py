"""Adapters for agent frameworks. Each is a module of its own, and needs its own extra."""
