"""Generation with transformers: a prefix cache, sampling, and llguidance for schemas."""

import json
import threading
from collections.abc import Iterator, Mapping
from functools import cached_property
from itertools import takewhile
from pathlib import Path
from typing import Any

import llguidance
import llguidance.hf
import numpy as np
import torch
import transformers
from tokenizers.decoders import DecodeStream

from proxy.backends.base import Completion, Finish, Piece, Token, Usage
from proxy.backends.remote import server_options
from proxy.errors import ContextOverflowError, RefusedError
from proxy.models.info import ModelInfo

_OPTIONS = (
    *("temperature", "top_p", "top_k", "min_p", "seed", "logit_bias"),
    *("repetition_penalty", "presence_penalty", "frequency_penalty"),
)
_DEFAULTS = {"temperature": 0.8, "top_k": 40, "top_p": 0.95}  # as llama-server has them
_PREFILL_STEP = 256  # tokens between two looks at whether the client is still there
_JSON_STYLE: Any = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}


class Engine:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        library: Any = transformers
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
            context=getattr(model.config.get_text_config(), "max_position_embeddings", 8192),
        )
        self._cache: Any = None
        self._cached: list[int] = []

    def encode(self, request: Completion) -> list[int]:
        return list(self._tokenizer.encode(request.without_bos()))

    def generate(self, request: Completion, cancelled: threading.Event) -> Iterator[Piece]:
        options = _DEFAULTS | server_options(request.options, "embedded", _OPTIONS[6], _OPTIONS)
        prompt = self.encode(request)
        context = request.info.context or 0
        if len(prompt) >= context:
            raise ContextOverflowError("the prompt does not fit", len(prompt), context)
        matcher = None if request.schema is None else self._matcher(request.schema)
        sampler = _Sampler(options)
        decoder = DecodeStream(skip_special_tokens=False)
        reused = self._reuse(prompt)
        pending = prompt[reused:]
        yield Usage(len(prompt), 0, reused)
        reason = Finish("length")
        while len(sampler.chosen) < min(request.max_tokens or context, context - len(prompt)):
            if cancelled.is_set():
                return
            logits = self._forward(pending[:_PREFILL_STEP])
            if pending := pending[_PREFILL_STEP:]:
                continue
            token = sampler.choose(logits if matcher is None else _masked(logits, matcher))
            ended = token in self._ends
            text = "" if ended else decoder.step(self._tokenizer.backend_tokenizer, token)
            if text and text not in request.stop:  # the parser finds stops of several tokens
                yield Token(text)
            if ended or text in request.stop:
                reason = Finish("stop")
                break
            if matcher is not None:
                matcher.consume_token(token)
            pending = [token]
        yield Usage(len(prompt), len(sampler.chosen), reused)
        yield reason

    def _reuse(self, prompt: list[int]) -> int:
        """Cut the cache back to what it shares with `prompt`, and say how much that is."""
        pairs = zip(self._cached, prompt[:-1], strict=False)
        shared = sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], pairs))
        try:
            if 0 < shared < len(self._cached):
                self._cache.crop(shared - len(self._cached))
        except (AttributeError, ValueError, RuntimeError):  # recurrent and sliding layers cannot
            shared = 0
        self._cached = prompt[:shared]
        self._cache = self._cache if shared else None
        return shared

    def _forward(self, tokens: list[int]) -> torch.Tensor:
        known, self._cached = self._cached, []  # if this fails, the cache is in no known state
        with torch.inference_mode():
            output = self._model(
                input_ids=torch.tensor([tokens], device=self._device),
                past_key_values=self._cache,
                use_cache=True,
                logits_to_keep=1,
            )
        self._cache, self._cached = output.past_key_values, known + tokens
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


def _masked(logits: torch.Tensor, matcher: llguidance.LLMatcher) -> torch.Tensor:
    bits = np.frombuffer(matcher.compute_bitmask(), np.uint8)
    allowed = np.unpackbits(bits, count=len(logits), bitorder="little")
    return logits.masked_fill(torch.from_numpy(allowed == 0), -torch.inf)


class _Sampler:
    def __init__(self, options: Mapping[str, Any]) -> None:
        self.options = options
        self.chosen: list[int] = []
        self._random = torch.Generator()
        if "seed" in options:
            self._random.manual_seed(options["seed"] % (1 << 63))
        else:
            self._random.seed()

    def choose(self, logits: torch.Tensor) -> int:
        logits = self._biased(logits)
        options = self.options
        if options["temperature"] <= 0:
            token = int(logits.argmax())
        else:
            top_k = options["top_k"] if 0 < options["top_k"] < len(logits) else len(logits)
            best, tokens = logits.topk(top_k)
            odds = (best / options["temperature"]).softmax(-1)
            unlikely = odds.cumsum(-1) - odds > options["top_p"]
            odds = odds.masked_fill(unlikely | (odds < odds[0] * options.get("min_p", 0)), 0)
            token = int(tokens[torch.multinomial(odds, 1, generator=self._random)])
        self.chosen.append(token)
        return token

    def _biased(self, logits: torch.Tensor) -> torch.Tensor:
        options = self.options
        for token, bias in options.get("logit_bias", {}).items():
            logits[int(token)] += bias
        if self.chosen:
            seen, counts = torch.unique(torch.tensor(self.chosen), return_counts=True)
            penalty = options.get("repetition_penalty", 1.0)
            scores = logits[seen]
            scores = torch.where(scores > 0, scores / penalty, scores * penalty)
            scores -= (
                options.get("presence_penalty", 0) + options.get("frequency_penalty", 0) * counts
            )
            logits[seen] = scores
        return logits
