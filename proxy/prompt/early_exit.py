"""Ends a template's loops as soon as they have nothing left to do.

Templates are written to run where Jinja has no `break`, so they scan a whole conversation with a
flag that says that the search is over:

    {% for j in range(i - 1, -1, -1) %}{% if not ns.found %}...{% endif %}{% endfor %}

Done for each message, that is quadratic. But once a pass takes a branch that is empty, by tests
that read nothing of the loop's, it has changed nothing, and every later pass will do the same.
So a `break` in that branch cannot change the output. Nor can one after the only branch of a loop,
if all that it does is to set flags:

    {% for later in messages[i:] %}{% if later.final %}{% set ns.found = true %}{% endif %}...
"""

from jinja2 import nodes

# Evaluating these has no effect, and gives the same value until something is assigned or called.
_PURE = (
    nodes.Name,
    nodes.Const,
    nodes.Getattr,
    nodes.Getitem,
    nodes.Not,
    nodes.And,
    nodes.Or,
    nodes.Test,
)
# These can use up a generator, by `in`, so they are allowed only on a loop's own item.
_COMPARISONS = (nodes.Compare, nodes.Operand)


def end_when_idle(loop: nodes.For) -> None:
    """Put a `break` into each branch of `loop` that would be taken, to no effect, until its end."""
    is_simple = not (loop.else_ or loop.test or loop.recursive)
    if not is_simple or len(loop.body) != 1 or not _is_made_anew(loop.iter):
        return
    choice = loop.body[0]
    if not isinstance(choice, nodes.If):
        return
    if _only_sets_flags(choice, _names(loop.target)):
        choice.body.append(nodes.Break(lineno=loop.lineno))
    changing = {"loop", *_names(loop.target)}
    for branch in (choice, *choice.elif_):
        if not _is_steady(branch.test, changing):
            return
        if not branch.body:
            branch.body.append(nodes.Break(lineno=loop.lineno))
    if not choice.else_:
        choice.else_.append(nodes.Break(lineno=loop.lineno))


def _is_made_anew(items: nodes.Node) -> bool:
    """A range or a slice. Anything else may be a generator, whose rest a later loop would get."""
    if isinstance(items, nodes.Getitem):
        return isinstance(items.arg, nodes.Slice)
    return isinstance(items, nodes.Call) and items.node == nodes.Name("range", "load")


def _only_sets_flags(choice: nodes.If, items: set[str]) -> bool:
    reads_only_the_item = _names(choice.test) <= items
    if choice.elif_ or choice.else_ or not reads_only_the_item:
        return False
    if not _is_made_of(choice.test, _PURE + _COMPARISONS):
        return False
    return all(_sets_a_flag(statement, items) for statement in choice.body)


def _sets_a_flag(statement: nodes.Node, items: set[str]) -> bool:
    match statement:
        case nodes.Assign(target=nodes.NSRef(name=namespace), node=nodes.Const()):
            return namespace not in items
    return False


def _is_steady(test: nodes.Node, changing: set[str]) -> bool:
    return _is_made_of(test, _PURE) and changing.isdisjoint(_names(test))


def _is_made_of(test: nodes.Node, kinds: tuple[type[nodes.Node], ...]) -> bool:
    return all(isinstance(node, kinds) for node in _all_nodes(test))


def _names(tree: nodes.Node) -> set[str]:
    return {node.name for node in _all_nodes(tree) if isinstance(node, nodes.Name)}


def _all_nodes(tree: nodes.Node) -> list[nodes.Node]:
    return [tree, *tree.find_all(nodes.Node)]
