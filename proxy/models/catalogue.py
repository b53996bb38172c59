"""The models that the settings name, each with what it inherits from the top level."""

from proxy.backends.embedded import require_local_extra
from proxy.errors import ConfigError
from proxy.models.families import guess_family
from proxy.models.format_file import load_format
from proxy.models.sources import HOW_TO_GIVE, load_source
from proxy.prompt.template import ChatTemplate
from proxy.settings import ModelSettings, NamedModel, Settings

_OWN_TO_A_MODEL = {"model", "template", "format", "bos_token", "eos_token"}
_OWN_TO_A_SERVER = {"backend", "backend_kind", "backend_api_key"}
_MERGED_BY_KEY = ("sampling", "chat_template_kwargs")


class Catalogue:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self.named = {name: _inherit(entry, settings) for name, entry in settings.models.items()}
        # Each name and alias as it was written, with the table that it stands for.
        self.aliases = {
            alias: name
            for name, entry in settings.models.items()
            for alias in (name, *entry.aliases)
        }
        self._any_case = {alias.lower(): name for alias, name in self.aliases.items()}
        self.fallback = self.find(settings.model or "")  # the table for unknown names
        if len(self.named) == 1 and not settings.model:
            (self.fallback,) = self.named
        self.default: ModelSettings | None = settings if self._has_default() else None
        # For the server's other models, since --template and its like were meant for --model.
        self.bare = settings.model_copy(update=dict.fromkeys(_OWN_TO_A_MODEL))

    def _has_default(self) -> bool:
        """With only named models, the embedded default is not started behind the user's back."""
        if self._settings.backend or not self.named:
            return True
        return bool(self._settings.model) and self.fallback is None

    def find(self, name: str) -> str | None:
        return self._any_case.get(name.lower())

    @property
    def entries(self) -> list[ModelSettings]:
        if self.default is None:
            return list(self.named.values())
        return [self.default, *self.named.values()]

    def check(self) -> None:
        """Raise for mistakes that no backend can make good."""
        if self.default is not None:
            self._check(self.default, "")
        for name, entry in self.named.items():
            self._check(entry, f"models.{name}.")

    def _check(self, entry: ModelSettings, table: str) -> None:
        if not entry.backend:
            require_local_extra()
        for key, check in (("format", _check_format), ("template", self._check_template)):
            try:
                check(entry)
            except ConfigError as error:
                raise ConfigError(f"{table}{key}: {error.message}") from error

    def _check_template(self, entry: ModelSettings) -> None:
        if not entry.template:
            return
        info = load_source(entry.template)
        can_guess = entry.guess_template and guess_family(info)
        if not info.templates and not can_guess:
            raise ConfigError(f"{entry.template} holds no chat template. {HOW_TO_GIVE}")
        for source in info.templates.values():
            ChatTemplate(source, info, self._settings.render_timeout)


def _check_format(entry: ModelSettings) -> None:
    if entry.format:
        load_format(entry.format)


def _inherit(entry: NamedModel, settings: Settings) -> ModelSettings:
    shared = set(ModelSettings.model_fields) - _OWN_TO_A_MODEL
    if entry.backend and entry.backend != settings.backend:  # a key is for its own server
        shared -= _OWN_TO_A_SERVER
    values = settings.model_dump(include=shared)
    values |= entry.model_dump(exclude_unset=True, exclude={"aliases"})
    for key in _MERGED_BY_KEY:
        values[key] = getattr(settings, key) | getattr(entry, key)
    return ModelSettings(**values)
