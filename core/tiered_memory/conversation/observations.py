"""What is kept of a tool's result."""

import re
from typing import Final

from tiered_memory.recall.prompt import without_blocks

MAX_OBSERVATION: Final = 1_000

_ACTION: Final = re.compile(
    "add|approve|assign|book|buy|cancel|charge|create|delete|pay|place|post|refund|register|remove|reserve|"
    "save|schedule|send|set|submit|subscribe|transfer|update|write"
)
_RECEIPT: Final = re.compile(
    r"\b(booked|cancell?ed|confirmed|confirmation|refunded|reserved|scheduled)\b", re.I
)
_ERROR: Final = re.compile(
    r"""(\w+\.)*\w*(error|exception)\b\s*[:(] | traceback\ \(most
    | (http\ )?error\ (\d|while|in\b|\w+ing\b)
    | an?\ (\w+\ )?(error|exception)\ (has\ )?occurred | (failed|unable)\ to\b | could\ not\b
    | (request\ )?(failed|timed\ out)\b[.:]
    | \{[^{]{0,200}?['"](errors?['"]:\s*+(?!null|none|false|0|''|""|\[]|\{})
        | status['"]:\s*['"](error|fail) | (ok|success)['"]:\s*false)""",
    re.I | re.VERBOSE,
)


def default_importance(tool: str, result: str) -> float:
    """A look-up can be repeated, so it is scratch. The result of an action is worth a day."""
    first_word = re.split(r"[\W_]|(?<=[a-z])(?=[A-Z])", tool)[0].lower()
    return 0.6 if _ACTION.fullmatch(first_word) or _RECEIPT.search(result[:MAX_OBSERVATION]) else 0.3


def observation(result: str) -> str | None:
    """The text to keep, if any. Many tools report a failure as a result that starts by saying so."""
    text = without_blocks(result[: 10 * MAX_OBSERVATION]).encode(errors="replace").decode().strip()
    if not text or _ERROR.match(text):
        return None
    return text if len(text) <= MAX_OBSERVATION else text[: MAX_OBSERVATION - 1] + "…"
