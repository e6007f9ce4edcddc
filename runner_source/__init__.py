"""The runner: what is uploaded to a sandbox. Standard library only, Python 3.9 upward."""
