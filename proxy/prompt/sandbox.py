"""Jinja as transformers sets it up, with bounds on time and size, and no loader for files."""

from collections.abc import Callable, Mapping
from datetime import datetime
from functools import lru_cache, wraps
from types import BuiltinMethodType
from typing import Any, NoReturn

import jinja2
from jinja2 import nodes
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.runtime import Context, LoopContext, Macro
from jinja2.sandbox import SandboxedEnvironment
from jinja2.utils import Namespace
from jinja2.visitor import NodeTransformer

from parsers.values import from_json, tojson
from proxy.prompt.bounds import GROWING, check_growth, check_product, check_size, checked
from proxy.prompt.failures import AbandonedError, RenderError
from proxy.prompt.loops import end_when_idle
from proxy.prompt.pacing import checkpoint, time_limit

# Types with no attribute that leads out of the sandbox, but for `format` and those with `_`.
_PLAIN_TYPES = {dict, list, str, Namespace, LoopContext}
_DICT_ATTRIBUTES = frozenset(dir(dict))
_JINJAS_OWN = ("_loop_vars", "_block_vars")  # keywords that it adds to every call
_MISSING = object()


def _bounded_filter(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    first_operand = 1 if hasattr(function, "jinja_pass_arg") else 0  # after Jinja's own argument

    @wraps(function)
    def bounded(*args: Any, **kwargs: Any) -> Any:
        check_growth(name, (*args[first_operand:], *kwargs.values()))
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
        node.body.insert(0, nodes.ExprStmt(self._filtered(nodes.Const(None), "checkpoint")))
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
        is_plain = type(obj) in _PLAIN_TYPES and attribute[0] != "_" and attribute not in GROWING
        if is_plain and (value := getattr(obj, attribute, _MISSING)) is not _MISSING:
            return value
        return super().getattr(obj, attribute)

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        if operator == "%":
            check_growth(operator, (left, right))
        elif operator != "+":
            check_product(operator, left, right)
        return checked(self.binop_table[operator](left, right))

    def call(__self, __context: Context, __obj: Any, *args: Any, **kwargs: Any) -> Any:  # noqa: N805
        checkpoint()
        given = {key: value for key, value in kwargs.items() if key not in _JINJAS_OWN}
        if __obj is Namespace:
            return Namespace(*args, **given)
        if type(__obj) is Macro:
            return __obj(__context.eval_ctx, *args, **given)
        method = getattr(__obj, "__wrapped__", __obj)  # Jinja wraps `str.format`
        owner = checked(getattr(method, "__self__", None))
        name = getattr(__obj, "__name__", "")
        if name in GROWING:
            check_growth(name, (owner, *args, *given.values()))
        if type(__obj) is BuiltinMethodType and type(owner) in _PLAIN_TYPES:
            return checked(__obj(*args, **given))
        return checked(super().call(__context, __obj, *args, **kwargs))

    @staticmethod
    def concat(pieces: Any) -> str:
        kept, size = [], 0
        for piece in pieces:
            size += len(piece)
            check_size(size)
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
        # A filter that takes the context is never run at compile time.
        checked=jinja2.pass_context(lambda _, value: checked(value)),
        checkpoint=lambda _: checkpoint(),
    )
    for name in GROWING & environment.filters.keys():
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
