"""Reads the fields of a block or item without validating them, since history is never refused."""

from proxy.dialects.fields import Json


def first(block: Json, *keys: str, default: object = None) -> object:
    """The value of the first of `keys` that holds anything."""
    return next((block[key] for key in keys if block.get(key)), default)


def word(block: Json, *keys: str, default: str = "") -> str:
    return str(first(block, *keys, default=default))


def as_list(value: object) -> list[object]:
    return value if isinstance(value, list) else [value]


def as_object(value: object) -> Json:
    """Empty for anything else."""
    return value if isinstance(value, dict) else {}


def objects(value: object) -> list[Json]:
    return [entry for entry in as_list(value) if isinstance(entry, dict)]
