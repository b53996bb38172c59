"""Sounds, and an audio encoder with random weights for llama-server to read them with.

No model that hears is small enough for these tests. This one understands nothing, but what it
says depends on the sound, and the server handles it like any other.
"""

import base64
import io
import wave

import gguf
import numpy as np

_RATE = 16000
_MEL_BINS, _FRAMES, _WIDTH = 80, 1500, 32
_FRAMES_PER_TOKEN = 100
_MODEL_WIDTH = 576  # SmolVLM's


def tone(hertz):
    """A second of it, as a part of a chat message."""
    samples = np.sin(np.arange(_RATE) * 2 * np.pi * hertz / _RATE) * 20000
    with wave.open(file := io.BytesIO(), "wb") as sound:
        sound.setparams((1, 2, _RATE, 0, "NONE", ""))
        sound.writeframes(samples.astype("<i2").tobytes())
    data = base64.b64encode(file.getvalue()).decode()
    return {"type": "input_audio", "input_audio": {"data": data, "format": "wav"}}


def write_encoder(file):
    """In the shape of Ultravox's, with one narrow layer."""
    writer = gguf.GGUFWriter(file, "clip")
    writer.add_bool("clip.has_audio_encoder", True)
    writer.add_string("clip.projector_type", "ultravox")
    writer.add_float32("clip.audio.attention.layer_norm_epsilon", 1e-5)
    for key, size in {
        "embedding_length": _WIDTH,
        "feed_forward_length": _WIDTH,
        "block_count": 1,
        "attention.head_count": 1,
        "num_mel_bins": _MEL_BINS,
        "projection_dim": _MODEL_WIDTH,
        "projector.stack_factor": _FRAMES_PER_TOKEN,
    }.items():
        writer.add_uint32(f"clip.audio.{key}", size)
    random = np.random.default_rng(0)
    for name, shape in _shapes().items():
        kind = np.float16 if len(shape) == 3 else np.float32  # its convolutions want halves
        writer.add_tensor(name, random.normal(scale=0.5, size=shape).astype(kind))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return file


def _shapes():
    stacked = _WIDTH * _FRAMES_PER_TOKEN
    shapes = {
        "a.conv1d.1.weight": (_WIDTH, _MEL_BINS, 3),
        "a.conv1d.2.weight": (_WIDTH, _WIDTH, 3),
        "a.conv1d.1.bias": (_WIDTH, 1),
        "a.conv1d.2.bias": (_WIDTH, 1),
        "a.position_embd.weight": (_FRAMES, _WIDTH),
        "mm.a.norm_pre.weight": (stacked,),
        "mm.a.mlp.1.weight": (2 * _WIDTH, stacked),
        "mm.a.norm_mid.weight": (_WIDTH,),
        "mm.a.mlp.2.weight": (_MODEL_WIDTH, _WIDTH),
    }
    for name in ("attn_q", "attn_k", "attn_v", "attn_out", "ffn_up", "ffn_down"):
        shapes[f"a.blk.0.{name}.weight"] = (_WIDTH, _WIDTH)
    for name in ("ln1.weight", "ln1.bias", "ln2.weight", "ln2.bias", "attn_q.bias", "attn_v.bias"):
        shapes[f"a.blk.0.{name}"] = (_WIDTH,)
    return shapes
