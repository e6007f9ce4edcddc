"""Preparing source on the host."""
