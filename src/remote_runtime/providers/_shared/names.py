"""Names that are the same for a container and a pod."""

LABEL = "remote-runtime"
"""The label on each container and pod that we make, by which they are listed."""

SCRATCH = "/tmp"
"""Where the bounded, writable file system is mounted. The sandbox's folder is in it."""
