"""Replies in four languages that show markers and calls without meaning them."""

from parsers import Invocation, Span, write_calls
from parsers.format import literal_text
from parsers.pattern import MARKER

# Each is the text before and after a word of a sentence.
SENTENCES = {
    "English": [("The model writes ", " and then the name."), ("See (", "), as said.")],
    "Chinese": [("模型会先输出", "标签，然后写出 brew 等函数名。"), ("请看：", "，就是这样")],
    "Japanese": [("まず", "タグを書き、その後に brew を続けます。"), ("「", "」と書きます")],
    "Arabic": [("يكتب النموذج ", " ثم اسم الأداة."), ("انظر: ", "، كما قلنا")],
}
USUAL = ("<tool_call>", "</tool_call>", "<think>", "</think>", "<|im_start|>", "<tool_response>")
SHOWN = Invocation("brew", {"tea": "shown", "cups": 1})


def markers_of(fmt):
    return sorted({*MARKER.findall(literal_text(fmt)), *USUAL})


def shown_call(fmt):
    return write_calls(fmt, [SHOWN])


def as_answer(fmt, text):
    """A model that writes addressed messages has to open its answer."""
    return (fmt.content or Span()).open + text


def before_calls(fmt, text):
    if fmt.channels:
        return as_answer(fmt, text) + fmt.channels.ends[0]
    return as_answer(fmt, text) + (fmt.content or Span()).close


def in_prose(shown, before, after):
    return before + shown + after


def in_fence(shown, before, after, fence="````"):
    return f"{before}\n\n{fence}text\n{shown}\n{fence}"


def in_tildes(shown, before, after):
    return f"{before}\n~~~\n{shown}\n~~~\n{after.strip()}"


def in_listed_fence(shown, before, after):
    lines = "".join(f"   {line}\n" for line in shown.split("\n"))
    return f"1. {before}\n   ````\n{lines}   ````"


def in_span(shown, before, after):
    return f"{before}`` {shown} ``{after}" if "`" in shown else f"{before}`{shown}`{after}"


def in_table(shown, before, after):
    one_line = shown.replace("\n", "")
    return f"| {before} | x |\n|---|---|\n| {one_line} | {after} |"


def in_open_table(shown, before, after):
    one_line = shown.replace("\n", "")
    return f"{before} | x\n--- | ---\n{one_line} | {after}"


def in_quote(shown, before, after):
    return f"{before}\n\n" + "\n".join(f"> {line}" for line in shown.split("\n"))


def in_lazy_quote(shown, before, after):
    return f"> {before}{shown}\n\n{after.strip()}"


def indented(shown, before, after):
    return f"{before}\n\n" + "\n".join(f"    {line}" for line in shown.split("\n"))


QUOTING = (
    *(in_fence, in_tildes, in_listed_fence, in_span, in_table, in_open_table),
    *(in_quote, in_lazy_quote, indented),
)
