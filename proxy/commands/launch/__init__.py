"""`callwright launch`: start a coding agent against callwright, and the proxy too if need be."""

from proxy.commands.launch.command import run

__all__ = ["run"]
