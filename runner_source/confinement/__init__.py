"""The walls that a worker puts up around itself before it sees a program."""
