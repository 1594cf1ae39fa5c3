"""The part of a message that is worth keeping."""

import re
from collections.abc import Mapping
from typing import Any, Final, TypeAlias

from tiered_memory.recall.prompt import holds_block, without_blocks

Content: TypeAlias = str | list[Any]

# How models open their reasoning, and how they close it.
_MARKS: Final = {
    r"<(?P<tag>(\w{1,20}:)?(think|thinking|thought|reasoning))( [^<>\n]{1,100})?>": r"</(?P=tag)>",
    r"\[THINK\]": r"\[/THINK\]",  # Mistral
    r"◁think▷": r"◁/think▷",  # Kimi
    r"<\|begin_of_thought\|>": r"<\|end_of_thought\|>",
    r"<\|channel>thought": r"<channel\|>",  # Gemma
    r"<\|channel\|>analysis": r"<\|channel\|>final<\|message\|>",  # gpt-oss
}
_OPENS_WITH_REASONING: Final = re.compile(rf"\s*({'|'.join(_MARKS)})", re.IGNORECASE)
# Within a sentence, the answer is talking about the tag.
_PAUSES_TO_REASON: Final = re.compile(r"(\n|[.!?] ?)<think(ing)?>(?! )")
# Code comes first, so that an answer can show these tags. An unclosed tag is matched too, to stay linear.
_CODE_OR_REASONING: Final = re.compile(
    r"(?P<code>```.*?(```|\Z)|`[^`\n]*`)|"
    + "|".join(rf"{opening}.*?({closing}|\Z)\s*" for opening, closing in _MARKS.items()),
    re.DOTALL | re.IGNORECASE,
)
# Some chat templates write the opening tag themselves, so that the answer holds only the closing one.
_END_OF_REASONING: Final = re.compile(r"((?<![ `\"'])|(?<=[.!?] ))</think>\s*")


def text_of(content: object) -> str:
    """The text of a message's content, which may be a list of parts. Images and reasoning are left out."""
    if isinstance(content, list | tuple):
        return "\n".join(filter(None, (part_text(part) or "" for part in content)))
    return "" if content is None else str(content)


def part_text(part: object) -> str | None:
    """None if the part is not text."""
    if isinstance(part, Mapping) and part.get("type", "text") in ("text", "input_text", "output_text"):
        part = part.get("text")
    elif getattr(part, "type", None) == "text":  # an SDK's own class
        part = getattr(part, "text", None)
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
    pauses = "\n<think>" in answer or ("</think" in answer and _PAUSES_TO_REASON.search(answer))
    if pauses or _OPENS_WITH_REASONING.match(answer):
        return _CODE_OR_REASONING.sub(lambda found: found["code"] or "", answer).strip()
    if "<think>" not in answer and (end := _END_OF_REASONING.search(answer)):
        return answer[end.end() :]
    return answer
