"""The protocol, with no I/O and no clock.

`conversion`, `flow`, `frames`, `messages`, `names` and `values` are also bundled into the runner,
so they keep to the standard library of Python 3.9.
"""
