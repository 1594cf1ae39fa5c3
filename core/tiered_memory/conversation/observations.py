"""What is kept of a tool's result. It goes by form alone: a tool's name, and how programs report errors."""

import ast
import json
from collections.abc import Iterable
from contextlib import suppress
from itertools import takewhile
from typing import Final

from tiered_memory.conversation.text import CUT, own_words
from tiered_memory.conversation.turns import Said

_MEMORY_TOOLS: Final = ("remember", "search_memory", "forget")
_LONGEST: Final = 1_000  # characters
_FAILED: Final = ("error", "fail", "failed", "failure")
_ACTIONS: Final = frozenset(
    "add approve assign book buy cancel charge create delete pay place post refund register remove "  # noqa: SIM905
    "reserve save schedule send set submit subscribe transfer update write".split()
)


def default_importance(tool: str, result: str) -> float:
    """A look-up can be repeated, so it is scratch. The result of an action is worth a day."""
    verb = tool.lower() if tool.isupper() else tool[0].lower() + tool[1:]
    return 0.6 if "".join(takewhile(str.islower, verb)) in _ACTIONS else 0.3


def is_worth_keeping(tool: str, result: str) -> bool:
    """A memory tool's result would store a recall again."""
    return tool not in _MEMORY_TOOLS and bool(result) and not _is_error(result)


def without_recalls(turn: Iterable[Said]) -> list[Said]:
    """Without the calls to memory tools, since what they found or stored may be forgotten by now."""
    kept, is_ours = [], False
    for said in turn:
        is_ours = is_ours if said.role == "tool" else any(tool in _MEMORY_TOOLS for tool in said.tools)
        kept += [] if is_ours else [said]
    return kept


def clipped(result: str) -> str:
    """Both ends, since a long output often ends in its verdict."""
    text, half = own_words(result).strip(), (_LONGEST - len(CUT)) // 2
    return text if len(text) <= _LONGEST else text[:half] + CUT + text[-half:]


def _is_error(result: str) -> bool:
    for parse in (json.loads, ast.literal_eval) if result[0] == "{" and len(result) < 10 * _LONGEST else ():
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError, AttributeError):
            fields = parse(result)
            flags = [fields.get(name) is False for name in ("ok", "success")]
            return any([*flags, *map(fields.get, ("error", "errors")), fields.get("status") in _FAILED])
    label = result[:100].lower().replace("(", ":").partition(":")[0]
    is_named = label.endswith(("error", "exception")) and " " not in label
    return is_named or label.startswith(("traceback ", "failed to "))
