"""The callwright service. Its public surface is the command line and the routes."""

__all__: list[str] = []
