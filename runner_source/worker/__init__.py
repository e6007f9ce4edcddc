"""The process that runs one Python program."""
