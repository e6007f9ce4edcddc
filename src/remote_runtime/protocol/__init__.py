"""What the host and the runner say to each other, with no I/O and no clock.

From the bottom up: `frames` are lines of base64, `flow` decides whose go next, and `wire` carries
them across cuts. `events` are what the frames mean, and `state` has the order in which they may
come. `host_side` and `supervisor_side` each play one part. Inside a run's data, `messages` and
`values` pass between the host and the program.

The modules that `host/bundle.py` lists are bundled into the runner, so they keep to the standard
library of Python 3.9.
"""
