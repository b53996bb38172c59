"""The client dialects, and the pass-through for every other route."""
