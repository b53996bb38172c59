"""The streaming parser: reasoning, prose, calls and channels."""
