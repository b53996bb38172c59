"""The store that the settings name."""

from proxy.errors import ConfigError
from proxy.settings import Settings
from proxy.settings.values import LOCAL_STORE, NO_STORE
from proxy.store.base import Store
from proxy.store.memory import MemoryStore


def open_store(settings: Settings) -> Store | None:
    """None if it is off. No server is contacted until the first use."""
    if settings.store == NO_STORE:
        return None
    if settings.store == LOCAL_STORE:
        return MemoryStore(settings.store_bytes, settings.store_seconds)
    try:
        from proxy.store.redis import RedisStore
    except ImportError as error:
        raise ConfigError(
            "a Redis or Valkey store needs the extra `redis`: pip install '.[redis]'"
        ) from error
    return RedisStore(settings.store, settings.store_seconds)
