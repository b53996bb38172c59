"""The client APIs. Each reads a request into a `Conversation`, and writes events back."""
