"""The settings: `definitions` lists them, and `loading` reads them."""

from proxy.settings.definitions import DEFAULT_MODEL, Kind, ModelSettings, NamedModel, Settings
from proxy.settings.loading import ENV_PREFIX, explain, likely_meant, load_settings, read_text
from proxy.settings.values import server_root

__all__ = [
    "DEFAULT_MODEL",
    "ENV_PREFIX",
    "Kind",
    "ModelSettings",
    "NamedModel",
    "Settings",
    "explain",
    "likely_meant",
    "load_settings",
    "read_text",
    "server_root",
]
