"""The command line. It only handles arguments, and imports torch only once a command runs."""

from capsnet.cli.app import main

__all__ = ["main"]
