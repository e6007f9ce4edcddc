"""The store that a runtime's settings name."""

import os

from remote_runtime.paths import default_state_folder
from remote_runtime.settings import Settings
from remote_runtime.store.folder import FolderBackend
from remote_runtime.store.sessions import SessionStore


def open_store(settings: Settings) -> SessionStore:
    """Nothing is read or written yet."""
    state_dir = settings.state_dir or default_state_folder()
    location = settings.session_store or os.path.abspath(os.path.join(state_dir, "sessions"))
    if os.path.isabs(location):
        return SessionStore(FolderBackend(location))
    from remote_runtime.store.bucket import BucketBackend  # It needs an extra.

    return SessionStore(BucketBackend(location, settings.setup_seconds))
