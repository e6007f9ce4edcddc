def ending(result):
    """The kind and phase of a failure, or "ok"."""
    return "ok" if result.ok else (result.error.kind.value, result.error.phase.value)
