"""Tool schemas of the shapes that templates lose parts of, and a plain way to see such a loss."""

import json
import re

from proxy.conversation import Conversation, Tool
from tests.proxy.prompt.building import asked, builder_of


def typed(kind, about=None, **more):
    return {"type": kind, **({"description": about} if about else {}), **more}


def fields(about=None, /, **members):
    return typed("object", about, properties=members, required=list(members)[:1])


def listed(items, about=None):
    return typed("array", about, items=items)


# Each name, description and value that has to reach the model begins with W, or is a keyword.
PLACE = fields("Wplace", Wcity=typed("string", "Wtown"), Wzip=typed("integer"))
SCHEMAS = {
    "plain": fields(Wtea=typed("string", "Wwhich"), Wcups=typed("integer", "Wmany")),
    "enum": fields(Wsize=typed("string", "Whow", enum=["Wsmall", "Wlarge"])),
    "list": fields(Wtags=listed(typed("string"), "Wlabels")),
    "keywords": fields(
        Wtitle=typed("string", "Wheading"),
        description=typed("string", "Wsteps"),
        type=typed("integer"),
        required=typed("boolean", "Wneeded"),
        properties=typed("string"),
    ),
    "keyword inside": fields(Wissue=fields("Wbug", type=typed("string"), Wbody=typed("string"))),
    "objects in a list": fields(Wfiles=listed(fields(Wpath=typed("string", "Wwhere")), "Wall")),
    "wide objects in a list": fields(
        Wlegend=listed(
            fields(Wcaption=typed("string"), Wcolour=typed("string"), Wn=typed("number"))
        )
    ),
    "lists in a list": fields(Wcells=listed(listed(listed(typed("boolean"))), "Wrows")),
    "described items": fields(Wids=listed(typed("string", "Wone"), "Wseveral")),
    "list inside": fields(Wbox=fields(Wlid=typed("string"), Wtins=listed(typed("string")))),
    "optional": fields(Wlimit={"anyOf": [typed("integer"), typed("null")], "description": "Wmost"}),
    "union": fields(Wvalue={"oneOf": [typed("string", "Wtext"), fields(Wraw=typed("boolean"))]}),
    "two types": fields(Wkey=typed(["string", "boolean"], "Weither")),
    "constant": fields(Wkind={"const": "Wfixed"}),
    "map": fields(Wenv=typed("object", "Wvars", additionalProperties=typed("boolean", "Wflag"))),
    "tuple": fields(Wpair=typed("array", prefixItems=[typed("string"), typed("boolean")])),
    "reference": fields(Wto={"$ref": "#/$defs/P", "description": "Wend"}) | {"$defs": {"P": PLACE}},
    "cycle": fields(Wtree={"$ref": "#/definitions/T"})
    | {"definitions": {"T": fields(Wleaf=typed("string"), Wkid={"$ref": "#/definitions/T"})}},
    "top described": fields("Wwhole", Wtea=typed("string", "Wwhich")),
    "top reference": {"$ref": "#/$defs/P", "$defs": {"P": PLACE}},
    "top union": {"type": "object", "anyOf": [fields(Wa=typed("string")), PLACE]},
}
_FACT = re.compile(r'(?<=")W[a-z]+(?=")|(?<=")(?:string|integer|number|boolean)(?=")')


def prompt_with(source, schema):
    tool = Tool.of("act", "Does it.", schema)
    return builder_of(source).build(Conversation((asked("Go."),), tools=(tool,))).text


def raw_prompt_with(source, schema):
    """With the schema as it was sent. Empty if the template breaks on it."""
    return builder_of(source).analysis.probe.render(
        [asked("Go.")], [Tool.of("act", "Does it.", schema)]
    )


def lost(render, schema):
    """The names, descriptions, values and types that can be changed with no change to a prompt."""
    text, prompt = json.dumps(schema), render(schema)
    missed = []
    for fact in _FACT.finditer(text):
        if fact[0].startswith("W"):
            is_shown = fact[0] in prompt
        else:
            other = "number" if fact[0] in ("string", "boolean") else "string"
            changed = json.loads(text[: fact.start()] + other + text[fact.end() :])
            is_shown = render(changed) != prompt or text[fact.end() :].count("enum") == 1
        if not is_shown:
            missed.append(text[max(fact.start() - 24, 0) : fact.end()])
    return missed
