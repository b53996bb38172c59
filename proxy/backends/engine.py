"""Generation with transformers: sampling, a prefix cache, and llguidance for schemas."""

import json
import threading
import time
import warnings
from collections.abc import Generator, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import llguidance
import llguidance.hf
import numpy as np
import torch
import transformers
from pydantic import BaseModel, ConfigDict, Field, ValidationError
from tokenizers.decoders import DecodeStream

from proxy.backends import scores
from proxy.backends.base import Completion, Finish, Logprob, Piece, Token, Usage, timing
from proxy.backends.options import AS_REPETITION_PENALTY, USUAL, Options
from proxy.errors import ContextOverflowError, RefusedError, RequestError
from proxy.models.info import ModelInfo
from proxy.settings import explain

_OPTIONS = Options(
    USUAL | {"repetition_penalty"},
    AS_REPETITION_PENALTY,
    lacks=frozenset({"typical_p"}),
    closed=True,
)

_PREFILL_STEP = 256  # tokens between two looks at whether the client is still there
_LIBRARIES = r"(transformers|torch)\b"
_JSON_STYLE: Any = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}


class _SamplingOptions(BaseModel):
    """The defaults are llama-server's."""

    model_config = ConfigDict(allow_inf_nan=False)

    temperature: float = 0.8
    top_k: int = 40
    top_p: float = Field(0.95, ge=0)
    min_p: float = Field(0, le=1)
    seed: int | None = None
    logit_bias: dict[int, float] = {}
    repetition_penalty: float = Field(1, gt=0)
    presence_penalty: float = 0
    frequency_penalty: float = 0


class Sampler:
    def __init__(self, request: Completion) -> None:
        try:
            self._settings = _SamplingOptions(**_OPTIONS.select(request, "embedded"))
        except ValidationError as error:
            raise RequestError(explain(error.errors())) from error
        self.chosen: list[int] = []
        self._random = torch.Generator()
        if self._settings.seed is None:
            self._random.seed()
        else:
            self._random.manual_seed(self._settings.seed % (1 << 63))

    def choose(self, logits: torch.Tensor) -> int:
        logits = self._biased(logits.clone())
        token = int(logits.argmax()) if self._settings.temperature <= 0 else self._draw(logits)
        self.chosen.append(token)
        return token

    def _draw(self, logits: torch.Tensor) -> int:
        settings = self._settings
        top_k = settings.top_k if 0 < settings.top_k < len(logits) else len(logits)
        best, tokens = logits.topk(top_k)
        odds = (best / settings.temperature).softmax(-1)
        past_top_p = odds.cumsum(-1) - odds > settings.top_p
        below_min_p = odds < odds[0] * settings.min_p
        odds = odds.masked_fill(past_top_p | below_min_p, 0)
        return int(tokens[torch.multinomial(odds, 1, generator=self._random)])

    def _biased(self, logits: torch.Tensor) -> torch.Tensor:
        settings = self._settings
        for token, bias in settings.logit_bias.items():
            if not 0 <= token < len(logits):
                raise RequestError(f"logit_bias: the model has no token {token}")
            logits[token] += bias
        if self.chosen:
            seen, counts = torch.unique(torch.tensor(self.chosen), return_counts=True)
            penalty = settings.repetition_penalty
            scores = logits[seen]
            scores = torch.where(scores > 0, scores / penalty, scores * penalty)
            logits[seen] = scores - settings.presence_penalty - settings.frequency_penalty * counts
        return logits


class Engine:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        library: Any = transformers
        _silence(library)
        self._tokenizer = library.AutoTokenizer.from_pretrained(folder)
        self._device = torch.accelerator.current_accelerator(check_available=True) or "cpu"
        # Half precision is slow on most processors.
        dtype = torch.float32 if self._device == "cpu" else "auto"
        model = library.AutoModelForCausalLM.from_pretrained(folder, dtype=dtype)
        self._model = model.to(self._device).eval()
        ends = model.generation_config.eos_token_id
        self._ends = {self._tokenizer.eos_token_id, *(ends if isinstance(ends, list) else [ends])}
        added = self._tokenizer.added_tokens_decoder.values()
        self.info = ModelInfo(
            adds_bos=self._tokenizer.encode("a")[0] == self._tokenizer.bos_token_id,
            control_tokens=frozenset(token.content for token in added if token.special),
            parameters=model.num_parameters(),
            context=getattr(model.config.get_text_config(), "max_position_embeddings", 8192),
        )
        self._cache: Any = None
        self._cached: list[int] = []

    def encode(self, request: Completion) -> list[int]:
        return list(self._tokenizer.encode(request.without_bos()))

    def generate(self, request: Completion, cancelled: threading.Event) -> Iterator[Piece]:
        sampler = Sampler(request)
        prompt = self.encode(request)
        context = request.info.context or 0
        if len(prompt) >= context:
            raise ContextOverflowError("the prompt does not fit", len(prompt), context)
        matcher = None if request.schema is None else self._matcher(request.schema)
        started = time.monotonic()
        reused = self._reuse(prompt)
        yield Usage(len(prompt), 0, reused)
        for start in range(reused, len(prompt), _PREFILL_STEP):
            if cancelled.is_set():
                return
            logits = self._forward(prompt[start : start + _PREFILL_STEP])
        read = time.monotonic()
        room = context - len(prompt)
        capped = replace(request, max_tokens=min(request.max_tokens or room, room))
        reason = yield from self._write(capped, logits, sampler, matcher, cancelled)
        yield Usage(len(prompt), len(sampler.chosen), reused)
        timings = {
            "cache_n": reused,
            **timing("prompt", len(prompt) - reused, read - started),
            **timing("predicted", len(sampler.chosen), time.monotonic() - read),
        }
        yield Finish(reason, timings)

    def _write(
        self,
        request: Completion,
        logits: torch.Tensor,
        sampler: Sampler,
        matcher: llguidance.LLMatcher | None,
        cancelled: threading.Event,
    ) -> Generator[Token, None, Literal["stop", "length"]]:
        decoder = DecodeStream(skip_special_tokens=False)
        while not cancelled.is_set():
            token = sampler.choose(_masked(logits, matcher))
            text = decoder.step(self._tokenizer.backend_tokenizer, token) or ""
            logprobs = self._scores(logits, token, request.logprobs)
            # The parser finds stops of several tokens.
            if token in self._ends or text in request.stop:
                if logprobs:
                    yield Token("", logprobs)
                return "stop"
            if text or logprobs:
                yield Token(text, logprobs)
            if len(sampler.chosen) == request.max_tokens:
                break
            if matcher is not None:
                matcher.consume_token(token)
            logits = self._forward([token])
        return "length"

    def _scores(self, logits: torch.Tensor, token: int, wanted: int | None) -> tuple[Logprob, ...]:
        """The model's own, before any constraint or sampling."""
        if wanted is None:
            return ()
        logprobs = logits.log_softmax(-1)

        def score(token: int, alternatives: Iterable[Logprob] = ()) -> Logprob:
            raw = self._vocabulary.decode_bytes([token])
            return scores.score(
                raw.decode(errors="replace"), float(logprobs[token]), alternatives, raw
            )

        return (score(token, map(score, logprobs.topk(wanted).indices.tolist())),)

    def _reuse(self, prompt: list[int]) -> int:
        """Cut the cache back to what it shares with `prompt`, and say how much that is."""
        shared = 0
        for cached, token in zip(self._cached, prompt[:-1], strict=False):
            if cached != token:
                break
            shared += 1
        try:
            if 0 < shared < len(self._cached):
                self._cache.crop(shared - len(self._cached))
        except (AttributeError, ValueError, RuntimeError):  # recurrent and sliding layers cannot
            shared = 0
        self._cached = prompt[:shared]
        if not shared:
            self._cache = None
        return shared

    def _forward(self, tokens: list[int]) -> torch.Tensor:
        known, self._cached = self._cached, []  # if this fails, the cache is in no known state
        with torch.inference_mode():
            output = self._model(
                input_ids=torch.tensor([tokens], device=self._device),
                cache=self._cache,
                use_cache=True,
                logits_to_keep=1,
            )
        self._cache, self._cached = output.cache, known + tokens
        logits: torch.Tensor = output.logits[0, -1].float().cpu().clone()
        return logits

    @cached_property
    def _vocabulary(self) -> llguidance.LLTokenizer:
        return llguidance.hf.from_tokenizer(self._tokenizer)

    def _matcher(self, schema: Mapping[str, Any]) -> llguidance.LLMatcher:
        grammar = llguidance.LLMatcher.grammar_from_json_schema(json.dumps(schema), _JSON_STYLE)
        matcher = llguidance.LLMatcher(self._vocabulary, grammar, log_level=0)
        if matcher.is_error():
            raise RefusedError(f"the schema cannot be compiled: {matcher.get_error()}")
        return matcher


def _silence(library: Any) -> None:
    """Its advice is for programmers, and would land in the middle of a chat."""
    library.logging.set_verbosity_error()
    library.logging.disable_progress_bar()
    for category in (FutureWarning, DeprecationWarning, UserWarning):
        warnings.filterwarnings("ignore", category=category, module=_LIBRARIES)


def _masked(logits: torch.Tensor, matcher: llguidance.LLMatcher | None) -> torch.Tensor:
    if matcher is None:
        return logits
    bits = np.frombuffer(matcher.compute_bitmask(), np.uint8)
    allowed = np.unpackbits(bits, count=len(logits), bitorder="little")
    return logits.masked_fill(torch.from_numpy(allowed == 0), -torch.inf)
