"""The sampling options that a model's makers recommend, for a server that does not apply them."""

import json
from pathlib import Path

from proxy.errors import ConfigError
from proxy.models.sources import HUB_ID, download
from proxy.settings import read_text

_FILE = "generation_config.json"
_OPTIONS = ("temperature", "top_p", "top_k", "min_p", "repetition_penalty")


def recommended_sampling(source: str) -> dict[str, float]:
    """From a model's folder, a file in it, or its hub id. Empty if it recommends nothing."""
    path = Path(source).expanduser()
    try:
        if path.is_file():
            path = path.parent
        elif not path.is_dir():
            if not HUB_ID.fullmatch(source):
                return {}
            path = download(source, [_FILE], quiet=True)
        config = json.loads(read_text(path / _FILE))
    except (ConfigError, ValueError):
        return {}
    if not isinstance(config, dict):
        return {}
    return {key: config[key] for key in _OPTIONS if type(config.get(key)) in (int, float)}
