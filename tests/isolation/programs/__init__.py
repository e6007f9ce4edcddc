"""Programs for the sandbox. The driver sends one's source, followed by a call of its `main`."""
