"""The start that two prompts share, which is what a server can keep of the first."""

_BLOCK = 4096


def shared_size(one: str, other: str) -> int:
    """How many first characters two texts have in common."""
    size = min(len(one), len(other))
    start = 0
    while start < size and one[start : start + _BLOCK] == other[start : start + _BLOCK]:
        start += _BLOCK
    return next((at for at in range(start, size) if one[at] != other[at]), size)
