"""Ollama's API, on every backend. In front of a real Ollama, what only it can do is relayed."""
