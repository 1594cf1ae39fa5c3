"""What a reader is asked, and the plain data that it answers with."""

from collections.abc import Mapping
from typing import Final, NamedTuple, Protocol, TypeAlias, runtime_checkable

from tiered_memory.entry import Statement

SURE: Final = 0.5  # the probability from which an answer is acted on

Reading: TypeAlias = tuple[Statement, ...]
"""What one message says, in order."""


class Comparison(NamedTuple):
    """How a later statement stands to an earlier one. What is left of 1 is the chance that both hold."""

    replaces: float = 0.0
    repeats: float = 0.0


class Needs(NamedTuple):
    """What a request needs to know of the person who sends it. Each number is a probability."""

    subjects: Mapping[str, float] = {}  # that a fact on each would help. Empty if that cannot be told.
    personal: float = 1.0  # its answer depends on who asks, or on what was said before
    for_others: float = 0.0  # "Write me a bio"
    about_user: float = 0.0  # "What do you know about me?"
    small_talk: float = 0.0  # "Thanks, that's great"
    past_reply: float = 0.0  # "Which book did you recommend?"
    follow_up: float = 0.0  # "And how much is that one?"


@runtime_checkable
class Reader(Protocol):
    """Everything that depends on what words mean. It may be called from several threads."""

    def read(self, message: str, before: str) -> Reading:
        """What a user's message states. `before` is the message that it answers, or is empty."""

    def compare(self, earlier: str, later: str) -> Comparison:
        """Of two statements by one person."""

    def concerns(self, topic: str, text: str) -> float:
        """The chance that someone who asks to forget the topic means this text too."""

    def needs(self, request: str) -> Needs: ...

    def subjects(self, note: str) -> Mapping[str, float]:
        """The chance that a stored note is about each subject."""
