"""The part of a message that is worth keeping."""

import re
from collections.abc import Mapping
from typing import Any, Final, TypeAlias

from tiered_memory import arguments
from tiered_memory.recall.prompt import holds_block, without_blocks

Content: TypeAlias = str | list[Any]

CUT: Final = " […]"

# How models open their reasoning, and how they close it.
_MARKS: Final = {
    r"<(?P<tag>(\w{1,20}:)?(think|thinking|thought|reasoning))( [^<>\n]{1,100})?>": r"</(?P=tag)>",
    r"\[THINK\]": r"\[/THINK\]",  # Mistral
    r"◁think▷": r"◁/think▷",  # Kimi
    r"<\|begin_of_thought\|>": r"<\|end_of_thought\|>",
    r"<\|channel>thought": r"<channel\|>",  # Gemma
    r"<\|channel\|>analysis": r"<\|channel\|>final<\|message\|>",  # gpt-oss
}
# It starts an answer, a line or a sentence. Within a sentence, the answer is talking about the tag.
_REASONS: Final = re.compile(
    rf"\A\s*+(?i:{'|'.join(_MARKS)})|\n<think>|(\n|[.!?] ?)<think(ing)?>(?! )(?P<if_closed>)"
)
# Code comes first, so that an answer can show these tags. An unclosed tag is matched too, to stay linear.
_CODE_OR_REASONING: Final = re.compile(
    r"(?P<code>```.*?(```|\Z)|`[^`\n]*`)|"
    + "|".join(rf"{opening}.*?({closing}|\Z)\s*" for opening, closing in _MARKS.items()),
    re.DOTALL | re.IGNORECASE,
)
# Some chat templates write the opening tag themselves, so that the answer holds only the closing one.
_END_OF_REASONING: Final = re.compile(r"((?<![ `\"'])|(?<=[.!?] ))</think>\s*")


def text_of(content: object) -> str:
    """The text of a message's content: a text, a part or a list of parts. Other parts are left out."""
    if isinstance(content, list | tuple):
        return "\n".join(filter(None, map(part_text, content)))
    return str(content) if isinstance(content, int | float) else part_text(content) or ""


def checked_text(argument: str, content: Content) -> str:
    text = text_of(content) if isinstance(content, list) else content
    return arguments.any_text(argument, mended(text) if isinstance(text, str) else text)


def parts_of(content: Content) -> list[Any]:
    return content if isinstance(content, list) else []


def kind_of(part: object) -> object:
    """A part is a dict, or an SDK's own class."""
    return part.get("type", "text") if isinstance(part, Mapping) else getattr(part, "type", None)


def part_text(part: object) -> str | None:
    """None if the part is not text."""
    if kind_of(part) in ("text", "input_text", "output_text"):
        part = part.get("text") if isinstance(part, Mapping) else getattr(part, "text", None)
    return part if isinstance(part, str) else None


def own_words(text: str) -> str:
    """A message as its writer meant it: valid text, without a recalled block."""
    text = mended(text)
    return without_blocks(text).strip() if holds_block(text) else text


def mended(text: str) -> str:
    """Joins the halves of an emoji that a stream split, and replaces a half that has lost the other."""
    return text if text.isascii() else text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def without_reasoning(answer: str) -> str:
    """Many open models write their reasoning into the answer, between tags."""
    if not any(mark in answer for mark in "<[◁"):  # far quicker than the search
        return answer
    found = _REASONS.search(answer)
    if found and (found["if_closed"] is None or "</think" in answer):
        return _CODE_OR_REASONING.sub(lambda found: found["code"] or "", answer).strip()
    if "<think>" not in answer and (end := _END_OF_REASONING.search(answer)):
        return answer[end.end() :]
    return answer
