"""Saving and restoring a session. These modules are loaded only when that is first done."""

DAMAGED = "its saved data is damaged"
FROM_LATER_RELEASE = "it was saved by a later release of remote-runtime"
