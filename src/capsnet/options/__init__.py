"""Each command's options, shared by the command line and Python. Imports no heavy library."""
