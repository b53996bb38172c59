"""The one judge of what is a call, and the few repairs that hold for every format."""
