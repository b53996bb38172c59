"""Reads the fields of a server's records. Null is absent, and a wrong type is a `BackendError`."""

from typing import Any

import orjson

from proxy.errors import BackendError

Record = dict[str, Any]


def decode(payload: bytes) -> Record:
    try:
        record = orjson.loads(payload)
    except orjson.JSONDecodeError:
        record = None
    if not isinstance(record, dict):
        raise BackendError("the backend sent something that is not a JSON object")
    return record


def misshapen(key: str, expected: str) -> BackendError:
    return BackendError(f"the backend sent a record whose {key!r} is not {expected}")


def text(record: Record, key: str) -> str:
    value = record.get(key)
    if type(value) is str:
        return value
    if value is None:
        return ""
    raise misshapen(key, "a string")


def name(record: Record, key: str) -> str:
    """A text that has to be there."""
    if value := text(record, key):
        return value
    raise misshapen(key, "a name")


def flag(record: Record, key: str) -> bool:
    value = record.get(key)
    if type(value) is bool:
        return value
    if value is None:
        return False
    raise misshapen(key, "true or false")


def count(record: Record, key: str) -> int:
    value = record.get(key)
    if value is None:
        return 0
    if type(value) is int and value >= 0:
        return value
    raise misshapen(key, "a count")


def size(record: Record, key: str) -> int | None:
    """A count for which 0 means that the server does not know."""
    return count(record, key) or None


def number(record: Record, key: str) -> float | None:
    value = record.get(key)
    if value is None or type(value) in (int, float):
        return value
    raise misshapen(key, "a number")


def table(record: Record, key: str) -> Record:
    value = record.get(key)
    if value is None:
        return {}
    if type(value) is dict:
        return value
    raise misshapen(key, "an object")


def items(record: Record, key: str, *kinds: type) -> list[Any]:
    """A list whose items are each of one of the `kinds`."""
    value = record.get(key)
    if value is None:
        return []
    if type(value) is not list:
        raise misshapen(key, "a list")
    for item in value:
        if type(item) not in kinds:
            raise misshapen(key, f"a list of {kinds[0].__name__}")
    return value


def tables(record: Record, key: str) -> list[Record]:
    return items(record, key, dict)


def texts(record: Record, key: str) -> list[str]:
    return items(record, key, str)
