"""The public names and their arguments. To add new ones to the snapshot, run:

python -m tests.compatibility.surface
"""

import dataclasses
import enum
import importlib
import inspect
import json
from pathlib import Path

import typer
from pydantic import BaseModel

from tiered_memory.cli.app import app
from tiered_memory.conversation.options import ConversationConfig

SNAPSHOT = Path(__file__).with_name("surface.json")
PACKAGES = ("tiered_memory", "langchain_tiered_memory", "llama_index_tiered_memory")
REQUIRED = "required"


def surface():
    """For each name, its parts: arguments with their position and default, fields, members or flags."""
    found = {"conversation options": fields(ConversationConfig)}
    for package in map(importlib.import_module, PACKAGES):
        for name in package.__all__:
            found |= describe(f"{package.__name__}.{name}", getattr(package, name))
    for name, command in typer.main.get_command(app).commands.items():
        found[f"tiered-memory {name}"] = {
            flag: REQUIRED if option.required else "optional"
            for option in command.params
            for flag in option.opts
        }
    return found


def describe(name, thing):
    if not inspect.isclass(thing):
        return {name: arguments(thing) if callable(thing) else {}}
    if issubclass(thing, enum.Enum):
        return {name: {member.name: member.value for member in thing}}
    found = {name: fields(thing)}
    if issubclass(thing, Exception):
        found[name] = {base.__name__: "base" for base in thing.__mro__}
    for owner in filter(is_ours, reversed(thing.__mro__)):
        for member, value in vars(owner).items():
            if not member.startswith("_") and not member.startswith("model_"):
                found[f"{name}.{member}"] = arguments(value) if inspect.isfunction(value) else {}
    if inspect.isfunction(thing.__init__) and is_ours(thing.__init__) and name not in MADE_BY_US:
        found[f"{name}()"] = arguments(thing.__init__)
    return found


MADE_BY_US = {"tiered_memory.Context", "tiered_memory.Conversation"}  # their constructors are private


def is_ours(thing):
    return thing.__module__.startswith(PACKAGES)


def fields(model):
    if dataclasses.is_dataclass(model):
        return {field.name: "field" for field in dataclasses.fields(model) if not field.name.startswith("_")}
    if not issubclass(model, BaseModel):
        return {}
    own = {name for owner in filter(is_ours, model.__mro__) for name in inspect.get_annotations(owner)}
    return {name: "field" for name in model.model_fields if name in own}


def arguments(function):
    described = {}
    for position, (name, parameter) in enumerate(inspect.signature(function).parameters.items()):
        if parameter.kind in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL):
            described[str(parameter.kind)] = "any"
        elif name != "self":
            place = "" if parameter.kind is parameter.KEYWORD_ONLY else f"position {position}, "
            default = REQUIRED if parameter.default is parameter.empty else f"default {parameter.default!r}"
            described[name] = place + default
    return described


def breaks(released, now):
    """What a program written against `released` would trip over."""
    found = [f"{name} is gone" for name in released if name not in now]
    for name in released.keys() & now.keys():
        before, after = released[name], now[name]
        found += [f"{name}: {part} was {was}" for part, was in before.items() if after.get(part) != was]
        found += [
            f"{name}: {part} is new and required" for part in after.keys() - before if REQUIRED in after[part]
        ]
    return found


if __name__ == "__main__":
    assert not SNAPSHOT.exists() or not breaks(json.loads(SNAPSHOT.read_text()), surface())
    lines = [f"{json.dumps(name)}: {json.dumps(parts)}" for name, parts in surface().items()]
    SNAPSHOT.write_text("{\n" + ",\n".join(lines) + "\n}\n")
