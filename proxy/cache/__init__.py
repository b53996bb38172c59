"""Keeps a server from reading the same text twice: replay, warming, and a count of what is left."""
