"""Jinja as transformers sets it up, with bounds on time and size, and no loader for files.

Most values are checked once they exist. An operation that can multiply the size of its input is
checked before it runs.
"""

import re
from collections.abc import Callable, Iterator, Mapping, Sized
from datetime import datetime
from functools import lru_cache, wraps
from types import BuiltinMethodType
from typing import Any, NoReturn

import jinja2
from jinja2 import meta, nodes
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.runtime import Context, LoopContext, Macro
from jinja2.sandbox import SandboxedEnvironment
from jinja2.utils import Namespace
from jinja2.visitor import NodeTransformer

from parsers.values import from_json, tojson
from proxy.errors import RenderAbandonedError, RenderError, RenderLimitError
from proxy.prompt.early_exit import end_when_idle
from proxy.prompt.pacing import safepoint, time_limit

_MAX_SIZE = 1 << 26  # of any one string or list, and of the prompt

_MAX_WIDTH = 1 << 12
_MAX_INTEGER_BITS = 1 << 14
_PADDING = {"center", "ljust", "rjust", "zfill", "expandtabs", "indent", "batch", "slice", "tojson"}
_FORMATTING = {"format", "format_map", "%"}
_WIDTH = re.compile(r"[%:][^%{}\s\d]*(\d+)")
_COMPUTED_WIDTH = re.compile(r"%[^a-z%]*\*|:[^{}]*\{")
_TOO_LARGE = "the template built a value past the size limit"
_GROWING = _PADDING | _FORMATTING | {"replace", "join"}

# Types with no attribute that leads out of the sandbox, but for `format` and those with `_`.
_PLAIN_TYPES = {dict, list, str, Namespace, LoopContext}
_DICT_ATTRIBUTES = frozenset(dir(dict))
_JINJAS_OWN = ("_loop_vars", "_block_vars")  # keywords that it adds to every call
_MISSING = object()


def checked(value: Any) -> Any:
    safepoint()
    if isinstance(value, (str, list, tuple)) and len(value) > _MAX_SIZE:
        raise RenderLimitError(_TOO_LARGE)
    return value


def _check_size(size: int, limit: int = _MAX_SIZE) -> None:
    if size > limit:
        raise RenderLimitError(_TOO_LARGE)


def _check_growth(name: str, operands: tuple[Any, ...]) -> None:
    """`name` is one of `_GROWING`, and its first operand is what it works on."""
    match operands:
        case (_, *arguments) if name in _PADDING:
            for width in arguments:
                if isinstance(width, int):
                    _check_size(abs(width), _MAX_WIDTH)
        case (str(layout), *_) if name in _FORMATTING:
            if _COMPUTED_WIDTH.search(layout):
                raise RenderLimitError(_TOO_LARGE)
            for digits in _WIDTH.findall(layout):
                _check_size(int(digits[:9]), _MAX_WIDTH)
        case (str(text), str(old), str(new), *_) if name == "replace":
            _check_size(text.count(old) * len(new))
        case (Sized() as first, Sized() as second, *_) if name == "join":
            _check_size(len(first) * len(second))


def _check_product(operator: str, left: Any, right: Any) -> None:
    """`operator` is `*` or `**`."""
    match left, right:
        case int(), int() if operator == "**":
            _check_size(left.bit_length() * right, _MAX_INTEGER_BITS)
        case int(), int():
            _check_size(left.bit_length() + right.bit_length(), _MAX_INTEGER_BITS)
        case (int(times), Sized() as items) | (Sized() as items, int(times)):
            _check_size(times * len(items))


def _bounded_filter(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    first_operand = 1 if hasattr(function, "jinja_pass_arg") else 0  # after Jinja's own argument

    @wraps(function)
    def bounded(*args: Any, **kwargs: Any) -> Any:
        _check_growth(name, (*args[first_operand:], *kwargs.values()))
        return checked(function(*args, **kwargs))

    return bounded


class _Generation(Extension):
    """`{% generation %}` marks text for training, and means nothing in a prompt."""

    tags = {"generation"}

    def parse(self, parser: Parser) -> nodes.Node:
        next(parser.stream)
        return nodes.Scope(parser.parse_statements(("name:endgeneration",), drop_needle=True))


class _Bounds(NodeTransformer):
    """Checks the limits where the sandbox has no hook: in loops, and after `~`."""

    def visit_For(self, node: nodes.For) -> nodes.Node:  # noqa: N802
        self.generic_visit(node)
        end_when_idle(node)
        node.body.insert(0, nodes.ExprStmt(self._filtered(nodes.Const(None), "safepoint")))
        return node

    def visit_Concat(self, node: nodes.Concat) -> nodes.Node:  # noqa: N802
        self.generic_visit(node)
        return self._filtered(node, "checked")

    @staticmethod
    def _filtered(node: nodes.Expr, name: str) -> nodes.Expr:
        return nodes.Filter(node, name, [], [], None, None, lineno=node.lineno or 1)


class _Environment(SandboxedEnvironment):
    """Not the immutable sandbox, since some templates `append` and `pop`. They get copies.

    Jinja's own checks take most of a render's time, so the usual cases are answered first.
    """

    intercepted_binops = frozenset(("+", "*", "**", "%"))

    def getattr(self, obj: Any, attribute: str) -> Any:
        if type(obj) is dict and attribute not in _DICT_ATTRIBUTES:
            return self.getitem(obj, attribute)
        is_plain = type(obj) in _PLAIN_TYPES and attribute[0] != "_" and attribute not in _GROWING
        if is_plain and (value := getattr(obj, attribute, _MISSING)) is not _MISSING:
            return value
        return super().getattr(obj, attribute)

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        if operator == "%":
            _check_growth(operator, (left, right))
        elif operator != "+":
            _check_product(operator, left, right)
        return checked(self.binop_table[operator](left, right))

    def call(__self, __context: Context, __obj: Any, *args: Any, **kwargs: Any) -> Any:  # noqa: N805
        safepoint()
        given = {key: value for key, value in kwargs.items() if key not in _JINJAS_OWN}
        if __obj is Namespace:
            return Namespace(*args, **given)
        if type(__obj) is Macro:
            return __obj(__context.eval_ctx, *args, **given)
        method = getattr(__obj, "__wrapped__", __obj)  # Jinja wraps `str.format`
        owner = checked(getattr(method, "__self__", None))
        name = getattr(__obj, "__name__", "")
        if name in _GROWING:
            _check_growth(name, (owner, *args, *given.values()))
        if type(__obj) is BuiltinMethodType and type(owner) in _PLAIN_TYPES:
            return checked(__obj(*args, **given))
        return checked(super().call(__context, __obj, *args, **kwargs))

    @staticmethod
    def concat(pieces: Any) -> str:
        kept, size = [], 0
        for piece in pieces:
            size += len(piece)
            _check_size(size)
            kept.append(piece)
        return "".join(kept)


def _raise_exception(message: str) -> NoReturn:
    raise RenderError(message)


def _tojson(value: Any, *args: Any, **kwargs: Any) -> str:
    """Templates that were written for llama.cpp's Jinja pass it what `map` and `select` give."""
    if isinstance(value, Iterator):
        value = list(value)
    return tojson(value, *args, **kwargs)


def _environment() -> _Environment:
    # Without the optimizer, no expression runs at compile time, outside the limits.
    environment = _Environment(
        trim_blocks=True,
        lstrip_blocks=True,
        extensions=[_Generation, loopcontrols],
        optimized=False,
    )
    environment.filters.update(
        tojson=_tojson,
        from_json=from_json,
        # A filter that takes the context is never run at compile time.
        checked=jinja2.pass_context(lambda _, value: checked(value)),
        safepoint=lambda _: safepoint(),
    )
    for name in _GROWING & environment.filters.keys():
        environment.filters[name] = _bounded_filter(name, environment.filters[name])
    del environment.globals["lipsum"]
    environment.globals.update(
        raise_exception=_raise_exception,
        strftime_now=lambda layout: datetime.now().strftime(layout),
    )
    return environment


_ENVIRONMENT = _environment()


@lru_cache(maxsize=16)
def _compile(source: str) -> tuple[jinja2.Template, frozenset[str]]:
    try:
        tree = _ENVIRONMENT.parse(source)
        variables = frozenset(name.name for name in tree.find_all(nodes.Name))
        bounded = _Bounds().visit(tree)
        bounded.set_environment(_ENVIRONMENT)
        return _ENVIRONMENT.from_string(bounded), variables
    except jinja2.TemplateSyntaxError as error:
        raise RenderError(f"line {error.lineno}: {error.message}") from error
    except (RecursionError, SyntaxError) as error:
        raise RenderError("it is nested too deeply") from error


def inputs(source: str) -> set[str]:
    """The names that a valid template reads without having set them itself."""
    bounded = _Bounds().visit(_ENVIRONMENT.parse(source))
    bounded.set_environment(_ENVIRONMENT)
    return meta.find_undeclared_variables(bounded)


class SandboxedTemplate:
    def __init__(self, source: str, timeout: float) -> None:
        self.timeout = timeout
        with time_limit(timeout):
            self._template, self.variables = _compile(source)

    def render(self, variables: Mapping[str, Any]) -> str:
        context = self._template.new_context(dict(variables))
        try:
            with time_limit(self.timeout):
                return _ENVIRONMENT.concat(self._template.root_render_func(context))
        except (RenderError, RenderAbandonedError):
            raise
        except Exception as error:  # a template can raise whatever Python can
            raise RenderError(f"{type(error).__name__}: {error}") from error
        finally:
            _release(context)


def _release(context: Context) -> None:
    """Macros and their context refer to each other, and hold the whole conversation.

    The collector counts objects, not bytes, so it would let hundreds of these pile up.
    """
    for value in context.vars.values():
        if isinstance(value, Macro):
            vars(value).clear()
    context.vars.clear()
