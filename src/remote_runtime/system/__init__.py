"""What differs between Linux, macOS and Windows as hosts. It imports nothing else of ours.

Each platform check is spelled `sys.platform == ...` in full, since that is the form that mypy follows.
"""
