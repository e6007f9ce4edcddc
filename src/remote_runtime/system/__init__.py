"""What differs between Linux, macOS and Windows as hosts. It imports nothing else of ours.

Each platform check is spelled `sys.platform == ...` in full, which is the form that mypy follows.
"""
