"""Jinja as transformers sets it up, with bounds on time and size, and no loader for files."""

import re
from collections.abc import Callable, Mapping, Sized
from datetime import datetime
from functools import lru_cache, wraps
from typing import Any, NoReturn

import jinja2
from jinja2 import nodes
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.runtime import Context
from jinja2.sandbox import SandboxedEnvironment
from jinja2.visitor import NodeTransformer

from parsers.spelling import from_json, tojson
from proxy.prompt.failures import AbandonedError, LimitError, RenderError
from proxy.prompt.pacing import checkpoint, time_limit

MAX_SIZE = 1 << 26  # of any one string or list, and of the prompt

_MAX_WIDTH = 1 << 12
_MAX_INTEGER_BITS = 1 << 14
# One call of these can multiply the size of its input.
_PADDING = {"center", "ljust", "rjust", "zfill", "expandtabs", "indent", "batch", "slice", "tojson"}
_FORMATTING = {"format", "format_map", "%"}
_SPLICING = {"replace", "join"}


def _checked(value: Any) -> Any:
    checkpoint()
    if isinstance(value, str | list | tuple):
        _check_size(len(value))
    return value


def _check_size(size: int, limit: int = MAX_SIZE) -> None:
    if size > limit:
        raise LimitError("the template built a value past the size limit")


def _check_growth(name: str, operands: tuple[Any, ...]) -> None:
    if name in _PADDING:
        widths = [abs(operand) for operand in operands[1:] if isinstance(operand, int)]
        _check_size(max(widths, default=0), _MAX_WIDTH)
    elif name in _FORMATTING and isinstance(operands[0], str):
        widths = [int(digits[:9]) for digits in re.findall(r"[%:][^%{}\s\d]*(\d+)", operands[0])]
        computed = re.search(r"%[^a-z%]*\*|:[^{}]*\{", operands[0])
        _check_size(MAX_SIZE if computed else max(widths, default=0), _MAX_WIDTH)
    elif name == "replace" and len(operands) > 2 and all(isinstance(o, str) for o in operands[:3]):
        _check_size(operands[0].count(operands[1]) * len(operands[2]))
    elif name == "join" and len(operands) > 1 and all(isinstance(o, Sized) for o in operands[:2]):
        _check_size(len(operands[0]) * len(operands[1]))


def _bounded_filter(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(function)
    def bounded(*args: Any, **kwargs: Any) -> Any:
        operands = args[1:] if hasattr(function, "jinja_pass_arg") else args
        _check_growth(name, (*operands, *kwargs.values()))
        return _checked(function(*args, **kwargs))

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
        node.body.insert(0, nodes.ExprStmt(self._check(nodes.Const(None))))
        return node

    def visit_Concat(self, node: nodes.Concat) -> nodes.Node:  # noqa: N802
        self.generic_visit(node)
        return self._check(node)

    @staticmethod
    def _check(node: nodes.Expr) -> nodes.Expr:
        return nodes.Filter(node, "checked", [], [], None, None, lineno=node.lineno or 1)


class _Environment(SandboxedEnvironment):
    """Not the immutable sandbox, since some templates `append` and `pop`. They get copies."""

    intercepted_binops = frozenset(("+", "*", "**", "%"))

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        _check_growth(operator, (left, right))
        if "*" in operator and isinstance(left, int) and isinstance(right, int):
            bits = left.bit_length()
            bits = bits * right if operator == "**" else bits + right.bit_length()
            _check_size(bits, _MAX_INTEGER_BITS)
        elif operator == "*":
            for times, sequence in ((left, right), (right, left)):
                if isinstance(times, int) and isinstance(sequence, Sized):
                    _check_size(times * len(sequence))
        return _checked(self.binop_table[operator](left, right))

    def call(__self, __context: Context, __obj: Any, *args: Any, **kwargs: Any) -> Any:  # noqa: N805
        owner = _checked(getattr(getattr(__obj, "__wrapped__", __obj), "__self__", None))
        _check_growth(getattr(__obj, "__name__", ""), (owner, *args, *kwargs.values()))
        return _checked(super().call(__context, __obj, *args, **kwargs))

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


def _environment() -> _Environment:
    # Without the optimizer, no expression runs at compile time, outside the limits.
    environment = _Environment(
        trim_blocks=True,
        lstrip_blocks=True,
        extensions=[_Generation, loopcontrols],
        optimized=False,
    )
    environment.filters.update(
        tojson=tojson,
        from_json=from_json,
        checked=jinja2.pass_context(lambda _, value: _checked(value)),
    )
    for name in (_PADDING | _FORMATTING | _SPLICING) & environment.filters.keys():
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


class SandboxedTemplate:
    def __init__(self, source: str, timeout: float) -> None:
        self.timeout = timeout
        with time_limit(timeout):
            self._template, self.variables = _compile(source)

    def render(self, variables: Mapping[str, Any]) -> str:
        try:
            with time_limit(self.timeout):
                return self._template.render(variables)
        except (RenderError, AbandonedError):
            raise
        except Exception as error:  # a template can raise whatever Python can
            raise RenderError(f"{type(error).__name__}: {error}") from error
