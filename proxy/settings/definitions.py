"""Every setting, once. Each is a flag, a `CALLWRIGHT_*` variable and a key of the TOML file."""

from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    field_validator,
    model_validator,
)

from proxy.conversation import Effort
from proxy.settings import values
from proxy.settings.migration import from_version_1
from proxy.settings.values import AUTO_BACKEND, LOCAL_STORE

DEFAULT_MODEL = "ibm-granite/granite-4.0-350m"

Kind = Literal[
    "auto",
    "llamacpp",
    "ollama",
    "vllm",
    "sglang",
    "tgi",
    "koboldcpp",
    "tabbyapi",
    "llamaswap",
    "lmstudio",
    "docker",
    "lemonade",
    "mlx",
    "openai",
]
Names = Annotated[tuple[str, ...], BeforeValidator(values.comma_separated)]
Ports = Annotated[
    tuple[Annotated[int, Field(gt=0, le=65535)], ...], BeforeValidator(values.comma_separated)
]
Size = Annotated[int, BeforeValidator(values.size)]
Table = Annotated[dict[str, Any], BeforeValidator(values.json_text)]
_ANY_CASE = BeforeValidator(values.any_case)


def _setting(default: Any, description: str, **limits: Any) -> Any:
    return Field(default, description=description, **limits)


class ModelSettings(BaseModel):
    """What can differ from one model to the next."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)

    backend: Annotated[str, AfterValidator(values.backend_place)] | None = _setting(
        None, "URL of the completion server, or auto to find one; with none, the model runs here"
    )
    backend_kind: Annotated[Kind, _ANY_CASE] = _setting("auto", "which server it is")
    backend_api_key: Annotated[str, AfterValidator(values.backend_key)] | None = _setting(
        None, "the backend's own key", repr=False
    )
    model: str | None = _setting(
        None, "the backend's model for names that it does not know; or a hub id or folder to run"
    )
    template: str | None = _setting(
        None, "Jinja file, tokenizer_config.json, model folder, GGUF file, hub id or family name"
    )
    format: str | None = _setting(None, "a preset's name or a format file, in place of detection")
    bos_token: str | None = _setting(None, "the BOS token, where the template's source lacks it")
    eos_token: str | None = _setting(None, "the EOS token, where the template's source lacks it")
    guess_template: bool = _setting(True, "use a built-in template for a model that brings none")
    context_size: Size | None = _setting(
        None, "context in tokens: set on Ollama (default up to 32768), assumed elsewhere", gt=0
    )
    sampling: Annotated[Table, AfterValidator(values.sampling_options)] = _setting(
        {}, 'default sampling options, such as {"temperature": 0.2}'
    )
    chat_template_kwargs: Table = _setting(
        {}, 'default variables for the template, such as {"enable_thinking": false}'
    )
    reasoning_effort: Annotated[Effort, _ANY_CASE] | None = _setting(
        None, "the reasoning effort for requests that name none"
    )
    reasoning_budget: Size | None = _setting(
        None, "most tokens of reasoning, for requests that set no budget", ge=0
    )
    lead: Annotated[Literal["auto", "on", "off"], BeforeValidator(values.switch)] = _setting(
        "auto", "lead a small model with no tool training into its calls"
    )
    replay: bool = _setting(True, "put past replies into the prompt as the model wrote them")
    warm_cache: bool | None = _setting(
        None, "have the server read ahead for the next user turn (default: on personal servers)"
    )
    keep_reasoning: bool = _setting(False, "keep the reasoning of earlier turns in the prompt")

    @model_validator(mode="before")
    @classmethod
    def _migrate(cls, given: Any) -> Any:
        return from_version_1(given) if isinstance(given, dict) else given


class NamedModel(ModelSettings):
    aliases: Names = ()

    @field_validator("backend")
    @classmethod
    def _is_an_address(cls, backend: str | None) -> str | None:
        if backend == AUTO_BACKEND:
            raise ValueError("only the top level can be auto. Leave it out here, to inherit that")
        return backend


class Settings(ModelSettings):
    search_ports: Ports = _setting(
        (), "ports on which to look for a server, in place of the usual ones, comma-separated"
    )
    host: str = _setting("127.0.0.1", "address to listen on")
    port: int = _setting(8484, "port to listen on", ge=0, le=65535)
    workers: int = _setting(1, "number of processes", gt=0)
    api_key: Annotated[str, AfterValidator(values.own_key)] | None = _setting(
        None, "key that clients must send", repr=False
    )
    allowed_origins: Names = _setting((), "web origins that may call the proxy, comma-separated")
    allowed_hosts: Names = _setting((), "Host names to accept besides localhost, comma-separated")
    passthrough: bool = _setting(True, "relay all other routes to the backend")
    passthrough_ollama_chat: bool = _setting(False, "relay /api/chat to the backend as it is")
    store: Annotated[str, BeforeValidator(values.store_place)] = _setting(
        LOCAL_STORE,
        "where replies are remembered: local, off, or a Redis or Valkey URL",
        repr=False,
    )
    store_bytes: Size = _setting(64 << 20, "most bytes in the local store", gt=0)
    store_seconds: int = _setting(86_400, "how long the store keeps an unused entry", gt=0)
    stream_arguments: bool = _setting(False, "send a call's arguments as they are written")
    mend: bool = _setting(True, "mend malformed and invalid calls by continuation")
    mend_attempts: int = _setting(3, "continuations for each faulty call", gt=0)
    loop_guard: bool = _setting(True, "stop a model that repeats itself")
    max_repeats: int = _setting(5, "identical calls in a row that the loop guard allows", gt=0)
    loop_seconds: float = _setting(30, "how long output may repeat itself exactly", gt=0)
    keep_alive: float = _setting(5, "seconds of silence before a keep-alive; 0 for none", ge=0)
    backend_timeout: float = _setting(600, "seconds that the backend may stay silent", gt=0)
    grace_period: int = _setting(30, "seconds that running turns get after SIGTERM", ge=0)
    render_timeout: float = _setting(30, "seconds that a template may run", gt=0)
    max_body_bytes: Size = _setting(16 << 20, "largest request body", gt=0)
    max_bytes_in_flight: Size = _setting(
        24 << 20, "most bytes of request bodies that a process holds at once", gt=0
    )
    request_timeout: float = _setting(30, "seconds that a request may take to arrive", gt=0)
    max_nesting: int = _setting(64, "deepest nesting of a request's JSON", gt=0, le=200)
    max_messages: Size = _setting(10_000, "most messages in a request", gt=0)
    max_tools: Size = _setting(1024, "most tools in a request", gt=0)
    max_images: int = _setting(64, "most images and sounds in a prompt", gt=0)
    max_image_bytes: Size = _setting(10 << 20, "largest image or sound", gt=0)
    max_choices: int = _setting(8, "most choices that a request's n may ask for", gt=0)
    max_schema_nodes: Size = _setting(
        100_000, "most schemas in a request once references are expanded", gt=0
    )
    max_output_chars: Size = _setting(4 << 20, "longest output of a turn", gt=0)
    max_turns: int = _setting(512, "most turns running at once in a process", gt=0)
    log_format: Annotated[Literal["text", "json"], _ANY_CASE] = _setting("text", "log lines' form")
    inspector: bool = _setting(False, "keep the latest turns in memory and show them at /inspector")
    models: dict[str, NamedModel] = _setting({}, "models by the name that clients use")

    @model_validator(mode="after")
    def _names_are_distinct(self) -> "Settings":
        owners: dict[str, str] = {}
        for name, entry in self.models.items():
            for alias in (name, *entry.aliases):
                if owners.setdefault(alias.lower(), name) != name:
                    other = owners[alias.lower()]
                    raise ValueError(f"models.{name}: {alias!r} also names models.{other}")
        return self
