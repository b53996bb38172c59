"""Named formats. A preset knows what a template's history cannot show, such as `<|python_tag|>`."""

from dataclasses import replace

from parsers.format import Channels, Code, Envelope, Format, Json, Literal, Span, Tags

_THINK = Span("<think>", "</think>")
_PYTHON_TAG = "<|python_tag|>"
_LLAMA_JSON = Envelope(arguments_key="parameters")
_LLAMA_STOPS = ("<|eot_id|>", "<|eom_id|>")
_RAW_CODE = Format(call=Span(_PYTHON_TAG), arguments=Code())
_PYTHONIC = Format(section=Span("[", "]"), call=Span("{name}"), arguments=Literal(), separator=", ")
_COHERE_JSON = Envelope("tool_name", "parameters")
_DEEPSEEK_SECTION = Span("<｜tool▁calls▁begin｜>", "<｜tool▁calls▁end｜>")

_HERMES = Format("hermes", Span("<tool_call>\n", "\n</tool_call>"), separator="\n")
_QWEN_XML = Format(
    "qwen3-coder",
    Span("<tool_call>\n<function={name}>\n", "</function>\n</tool_call>"),
    Tags("<parameter={key}>\n", "\n</parameter>\n"),
    separator="\n",
)
_GLM = Format(
    "glm-4.7",
    Span("<tool_call>{name}", "</tool_call>"),
    Tags("<arg_key>{key}</arg_key><arg_value>", "</arg_value>"),
    reasoning=_THINK,
)
_FUNCTOOLS = Format("firefunction", section=Span("functools[", "]"), separator=", ")
_MISTRAL_ARRAY = Format(
    "mistral-array",
    arguments=Envelope(id_key="id"),
    section=Span("[TOOL_CALLS][", "]"),
    separator=", ",
)
_MISTRAL_ID = Format("mistral-call-id", Span("[TOOL_CALLS]{name}[CALL_ID]{id}[ARGS]"), Json())
_MISTRAL = Format("mistral", Span("[TOOL_CALLS]{name}[ARGS]"), Json())
_MISTRAL_SHAPES = (
    _MISTRAL_ID,
    _MISTRAL_ARRAY,
    Format(call=Span("[TOOL_CALLS]{name}"), arguments=Json()),
)


def _dsml(name: str, section: str, space: str = "") -> Format:
    tag = "｜DSML｜" + space
    return Format(
        name,
        Span(f'<{tag}invoke name="{{name}}">\n', f"</{tag}invoke>"),
        Tags(
            f'<{tag}parameter name="{{key}}" string="{{type}}">',
            f"</{tag}parameter>\n",
            string_type="true",
            other_type="false",
        ),
        Span(f"<{tag}{section}>\n", f"\n</{tag}{section}>"),
        separator="\n",
        reasoning=_THINK,
    )


_ALL = (
    replace(_HERMES, variants=(_QWEN_XML,)),
    replace(_HERMES, name="qwen3", reasoning=_THINK, variants=(_QWEN_XML,)),
    replace(_QWEN_XML, variants=(_HERMES,)),
    replace(_QWEN_XML, name="qwen3.5", reasoning=_THINK, variants=(_HERMES,)),
    Format(
        "functionary-v3.1",
        Span("<function={name}>", "</function>"),
        Json(),
        noise=(_PYTHON_TAG,),
        stops=_LLAMA_STOPS,
        variants=(_RAW_CODE,),
    ),
    Format(
        "functionary-v3.2",
        Span(">>>{name}\n"),
        Json(),
        content=Span(">>>all\n"),
        stops=_LLAMA_STOPS,
        variants=(Format(call=Span(">>>{name}\n"), arguments=Code()),),
    ),
    Format(
        "llama3",
        arguments=_LLAMA_JSON,
        separator="; ",
        parallel=False,
        noise=(_PYTHON_TAG,),
        stops=_LLAMA_STOPS,
        variants=(
            Format(section=Span(_PYTHON_TAG), arguments=_LLAMA_JSON, separator="; "),
            Format(call=Span(_PYTHON_TAG + "{name}.call"), arguments=Literal()),
            Format(call=Span("<function={name}>", "</function>"), arguments=Json()),
            _PYTHONIC,
            _RAW_CODE,
        ),
    ),
    replace(_PYTHONIC, name="pythonic"),
    replace(
        _PYTHONIC,
        name="llama4",
        stops=("<|eot|>", "<|eom|>"),
        variants=(
            replace(_PYTHONIC, section=Span("<|python_start|>[", "]<|python_end|>")),
            Format(section=Span("<|python_start|>", "<|python_end|>"), arguments=_LLAMA_JSON),
        ),
    ),
    replace(
        _PYTHONIC,
        name="lfm",
        section=Span("<|tool_call_start|>[", "]<|tool_call_end|>"),
        variants=(
            Format(section=Span("<|tool_call_start|>[", "]<|tool_call_end|>"), separator=","),
        ),
    ),
    replace(_MISTRAL, variants=_MISTRAL_SHAPES),
    replace(_MISTRAL_ID, variants=_MISTRAL_SHAPES),
    replace(_MISTRAL_ARRAY, variants=_MISTRAL_SHAPES),
    _GLM,
    replace(
        _GLM,
        name="glm-4.5",
        call=Span("<tool_call>{name}\n", "</tool_call>"),
        arguments=Tags("<arg_key>{key}</arg_key>\n<arg_value>", "</arg_value>\n"),
        separator="\n",
    ),
    Format(
        "deepseek-v3",
        Span(
            "<｜tool▁call▁begin｜>function<｜tool▁sep｜>{name}\n```json\n",
            "\n```<｜tool▁call▁end｜>",
        ),
        Json(),
        _DEEPSEEK_SECTION,
        separator="\n",
    ),
    Format(
        "deepseek-v3.1",
        Span("<｜tool▁call▁begin｜>{name}<｜tool▁sep｜>", "<｜tool▁call▁end｜>"),
        Json(),
        _DEEPSEEK_SECTION,
        reasoning=_THINK,
    ),
    _dsml("deepseek-v3.2", "function_calls"),
    _dsml("deepseek-v4", "tool_calls"),
    _dsml("deepseek-v4.1", "calls", " "),
    Format(
        "kimi-k2",
        Span(
            "<|tool_call_begin|>functions.{name}:{index}<|tool_call_argument_begin|>",
            "<|tool_call_end|>",
        ),
        Json(),
        Span("<|tool_calls_section_begin|>", "<|tool_calls_section_end|>"),
    ),
    Format(
        "kimi-k3",
        Span('<|open|>call tool="{name}" index="{index}"<|sep|>', "<|close|>call<|sep|>"),
        Tags('<|open|>argument key="{key}" type="{type}"<|sep|>', "<|close|>argument<|sep|>"),
        Span("<|open|>tools<|sep|>", "<|close|>tools<|sep|>"),
        reasoning=Span("<|open|>think<|sep|>", "<|close|>think<|sep|>"),
        content=Span("<|open|>response<|sep|>", "<|close|>response<|sep|>"),
        first_index=1,
        noise=("<|close|>message<|sep|>",),
        stops=("<|end_of_msg|>",),
    ),
    Format(
        "gpt-oss",
        Span("<|start|>assistant to=functions.{name}<|channel|>commentary json<|message|>"),
        Json(),
        separator="<|call|>",
        reasoning=Span("<|start|>assistant<|channel|>analysis<|message|>", "<|end|>"),
        content=Span("<|start|>assistant<|channel|>final<|message|>"),
        channels=Channels("<|start|>", "<|channel|>", "<|message|>", ("<|end|>", "<|call|>")),
        parallel=False,
        stops=("<|return|>",),
        turn_headers=("<|start|>functions.", "<|start|>user<|message|>"),
    ),
    Format(
        "gemma-4",
        Span("<|tool_call>call:{name}", "<tool_call|>"),
        Literal("{", "}", ":", ",", '<|"|>'),
        reasoning=Span("<|channel>thought\n", "<channel|>"),
        noise=("<|turn>model\n",),
        stops=("<turn|>", "<|tool_response>"),
    ),
    Format(
        "functiongemma",
        Span("<start_function_call>call:{name}", "<end_function_call>"),
        Literal("{", "}", ":", ",", "<escape>"),
        stops=("<end_of_turn>", "<start_function_response>"),
    ),
    Format(
        "command-r",
        arguments=_COHERE_JSON,
        section=Span("Action:\n```json\n[\n", "\n]```"),
        separator=",\n",
    ),
    Format(
        "command-r7b",
        arguments=replace(_COHERE_JSON, id_key="tool_call_id"),
        section=Span("<|START_ACTION|>[\n", "\n]<|END_ACTION|>"),
        separator=",\n",
        reasoning=Span("<|START_THINKING|>", "<|END_THINKING|>"),
        content=Span("<|START_RESPONSE|>", "<|END_RESPONSE|>"),
    ),
    Format(
        "granite-3.3",
        section=Span("<|tool_call|>[", "]"),
        separator=", ",
        content=Span("<response>", "</response>"),
        variants=(Format(section=Span("<tool_call>[", "]"), separator=", "),),
    ),
    _FUNCTOOLS,
    Format(
        "phi-4-mini",
        section=Span("<|tool_call|>[", "]<|/tool_call|>"),
        separator=", ",
        variants=(_FUNCTOOLS,),
    ),
    Format("nemotron-mini", Span("<toolcall> ", " </toolcall>"), separator="\n"),
    replace(
        _PYTHONIC,
        name="olmo3",
        section=Span("<function_calls>", "</function_calls>"),
        separator="\n",
    ),
    Format(
        "generic",
        section=Span("<tool_call>[", "]</tool_call>"),
        separator=", ",
        variants=(_HERMES,),
    ),
)

PRESETS = {preset.name: preset for preset in _ALL}
GENERIC = PRESETS["generic"]

_LLAMA4 = PRESETS["llama4"]
_LLAMA4_JSON = Format(
    _LLAMA4.name,
    arguments=_LLAMA_JSON,
    stops=_LLAMA4.stops,
    variants=(_PYTHONIC, *_LLAMA4.variants),
)
# What a template's calls are compared with. Most of Llama 4's templates write JSON, not Python.
DETECTED = (
    *(preset for preset in _ALL if preset is not GENERIC),
    replace(_LLAMA4_JSON, section=Span("<|python_start|><|python_end|>")),
    replace(_LLAMA4_JSON, after_text=True),
)

# A reply that is nothing but a call in one of these counts, whatever the model's own format is.
KNOWN = (
    *_ALL,
    Format(
        call=Span('<invoke name="{name}">', "</invoke>"),
        arguments=Tags('<parameter name="{key}">', "</parameter>"),
    ),
    Format(
        call=Span("<|channel|>commentary to=functions.{name} <|constrain|>json<|message|>"),
        arguments=Json(),
    ),
)

# Markup that no call holds, but that only one family has in its prompts or its vocabulary.
SIGNS = {
    "<|tool_list_start|>": PRESETS["lfm"],
    "List of tools: [": PRESETS["lfm"],
    "available_tools<|end_of_role|>": PRESETS["granite-3.3"],
    "<|/tool|>": PRESETS["phi-4-mini"],
    "} </tool>": PRESETS["nemotron-mini"],
    "<functions>[": PRESETS["olmo3"],
    "[AVAILABLE_TOOLS]": PRESETS["mistral-array"],
    "[SYSTEM_PROMPT]": PRESETS["mistral-array"],
    _PYTHON_TAG: PRESETS["llama3"],
}
# For a template that has a place for results and says no more: what is usual with its turns.
CUSTOMARY = {"<|im_start|>": PRESETS["hermes"]}
# Markers around an answer that a model writes unasked, by a sign in its prompts.
UNASKED = dict.fromkeys(("<|extra_0|>", "<｜hy_User｜>"), ("<answer>", "</answer>"))
