"""Toy models, one for each kind of memory, on which a real llama-server reads very quickly.

The server caches a toy's prompts as it does a real model's, so its counts of tokens are exact.
The layers are all zeros: each token only points at its successor in `_SCRIPT`. So a toy reasons for
one token and then answers, or calls `NEXT_PAGE` if the request has the fields of `calling()`.
"""

import zlib
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import gguf
import numpy as np

from tests.live.servers import CACHE, GRANITE, gguf_file
from tests.samples import tool

TEMPLATE = Path(__file__).with_name("toy.jinja")
NEXT_PAGE = tool("next_page", {}, [])
ANSWER = "That is all there is to say."

_START, _END = "<|im_start|>", "<|im_end|>"
_THOUGHT = "Let me think this over.\n"
_CALL = '\n{"name": "next_page", "arguments": {}}\n'
_BLANK_LINE = "ĊĊ"  # as the vocabulary spells it
# For each token, the scores of those that may follow. None stands for any other token.
_SCRIPT = {
    None: {_THOUGHT: 1},
    _THOUGHT: {"</think>": 1},
    "</think>": {_BLANK_LINE: 1},
    _BLANK_LINE: {ANSWER: 1, "<tool_call>": 0.7},
    ANSWER: {_END: 1},
    "<tool_call>": {_CALL: 1},
    _CALL: {"</tool_call>": 1},
    "</tool_call>": {_END: 1},
}
_WIDTH = 32
_SCORE = 100  # the logit of a score of 1
_WINDOW = 128
_CONVOLVED = 3


@dataclass(frozen=True)
class _Design:
    architecture: str
    last_norm: str
    layers: tuple[dict, dict]  # the shapes of each layer's tensors


_VECTOR, _SQUARE = (_WIDTH,), (_WIDTH, _WIDTH)
_COMMON = dict.fromkeys(("attn_norm", "ffn_norm"), _VECTOR)
_COMMON |= dict.fromkeys(("ffn_up", "ffn_gate", "ffn_down"), _SQUARE)
_ATTENDING = _COMMON | {f"attn_{name}": _SQUARE for name in ("q", "k", "v", "output")}
_NORMED = _ATTENDING | {"attn_q_norm": _VECTOR, "attn_k_norm": _VECTOR}
_GEMMA = _NORMED | {"post_attention_norm": _VECTOR, "post_ffw_norm": _VECTOR}
_RECURRENT = _COMMON | {
    "shortconv.in_proj": (3 * _WIDTH, _WIDTH),
    "shortconv.conv": (_WIDTH, _CONVOLVED),
    "shortconv.out_proj": _SQUARE,
}
_DESIGNS = {
    "full": _Design("llama", "output_norm", (_ATTENDING, _ATTENDING)),
    "hybrid": _Design("lfm2", "token_embd_norm", (_RECURRENT, _NORMED)),
    "window": _Design("gemma3", "output_norm", (_GEMMA, _GEMMA)),
}
MEMORIES = tuple(_DESIGNS)


def toy_file(memory):
    """Made on first use, and again when this file or the template has changed."""
    version = zlib.crc32(Path(__file__).read_bytes() + TEMPLATE.read_bytes())
    target = CACHE / "toys" / f"{version:08x}" / f"{memory}.gguf"
    if not target.exists():
        target.parent.mkdir(parents=True, exist_ok=True)
        write_toy(unfinished := target.with_suffix(".part"), memory)
        unfinished.rename(target)
    return target


def calling():
    """Lifts the call above the answer, and above no other token of the script."""
    return {"logit_bias": {str(_vocabulary()["tokens"].index("<tool_call>")): _SCORE // 2}}


def write_toy(path, memory, score=_SCORE):
    design, words = _DESIGNS[memory], _vocabulary()
    writer = gguf.GGUFWriter(path, design.architecture)
    _describe_layers(writer, memory)
    _describe_tokenizer(writer, words)
    embeddings, output = _script_weights(words["tokens"], score)
    writer.add_tensor("token_embd.weight", embeddings)
    writer.add_tensor("output.weight", output)
    writer.add_tensor(f"{design.last_norm}.weight", np.ones(_VECTOR, np.float32))
    for number, layer in enumerate(design.layers):
        for name, shape in layer.items():
            writer.add_tensor(f"blk.{number}.{name}.weight", np.zeros(shape, np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


@cache
def _vocabulary():
    """Granite's, so that text costs what it does on a real model, with ours in unused places."""
    fields = gguf.GGUFReader(gguf_file(GRANITE)).fields
    names = ("pre", "tokens", "token_type", "merges")
    words = {name: fields[f"tokenizer.ggml.{name}"].contents() for name in names}
    free = (at for at, token in enumerate(words["tokens"]) if token.startswith("<|unused"))
    for token in (_START, _END, _THOUGHT, _CALL, ANSWER):
        kind = gguf.TokenType.CONTROL if token in (_START, _END) else gguf.TokenType.USER_DEFINED
        words["tokens"][at := next(free)] = token
        words["token_type"][at] = kind
    return words


def _script_weights(tokens, score):
    embeddings, output = np.zeros((2, len(tokens), _WIDTH), np.float32)
    for axis, (token, successors) in enumerate(_SCRIPT.items()):
        rows = slice(None) if token is None else tokens.index(token)
        embeddings[rows] = np.arange(_WIDTH) == axis
        for successor, share in successors.items():
            # The last norm stretches a unit vector by the root of the width.
            output[tokens.index(successor), axis] = score * share / _WIDTH**0.5
    return embeddings, output


def _describe_layers(writer, memory):
    writer.add_block_count(2)
    writer.add_context_length(1 << 17)
    writer.add_embedding_length(_WIDTH)
    writer.add_feed_forward_length(_WIDTH)
    writer.add_layer_norm_rms_eps(1e-6)
    writer.add_head_count(1)
    writer.add_key_length(_WIDTH)
    writer.add_value_length(_WIDTH)
    if memory == "hybrid":
        writer.add_head_count_kv([0, 1])  # a layer with none is recurrent
        writer.add_shortconv_l_cache(_CONVOLVED)
    if memory == "window":
        writer.add_sliding_window(_WINDOW)
        writer.add_sliding_window_pattern(2)  # every second layer attends to everything


def _describe_tokenizer(writer, words):
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(words["pre"])
    writer.add_token_list(words["tokens"])
    writer.add_token_types(words["token_type"])
    writer.add_token_merges(words["merges"])
    writer.add_add_bos_token(False)
    writer.add_bos_token_id(words["tokens"].index("<|end_of_text|>"))
    writer.add_eos_token_id(words["tokens"].index(_END))
    writer.add_chat_template(TEMPLATE.read_text())
