"""The HTTP side: the app, its routes, access, limits and the relay."""
