"""What programs written for Jupyter need. Nothing here is loaded until a program does need it."""
