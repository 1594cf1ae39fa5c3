"""Messages, and the turns that they make. A turn is what users said, and the answer that they got."""

from collections.abc import Iterable, Sequence
from typing import Final, Literal, NamedTuple, TypeAlias

from tiered_memory.conversation.text import mended, own_words, without_reasoning

# "call" is a model's message that calls tools. "aside" has the user's role in a prompt, but no user wrote it.
Part: TypeAlias = Literal["system", "user", "aside", "call", "tool", "assistant"]

# Chat templates refuse two messages in a row from one side, and providers refuse an empty one.
NO_TEXT: Final = "[no text]"
NO_ANSWER: Final = "[no answer]"


class Said(NamedTuple):
    """A message of any framework."""

    role: Part
    text: str
    speaker: str | None = None
    id: str | None = None

    def cleaned(self) -> "Said":
        """As it is stored."""
        text = own_words(without_reasoning(self.text) if self.role == "assistant" else self.text)
        return self._replace(text="" if text in (NO_TEXT, NO_ANSWER) or text.isspace() else text)


class Turn(NamedTuple):
    asked: Sequence[Said]
    answer: Said | None = None

    @property
    def question(self) -> str:
        """All that was asked as one message, with the speakers' names."""
        texts = (f"{said.speaker}: {said.text}" if said.speaker else said.text for said in self.asked)
        return "\n\n".join(texts)

    @property
    def reply(self) -> str:
        return self.answer.text if self.answer else ""

    @property
    def ids(self) -> list[str]:
        return [said.id for said in (*self.asked, self.answer) if said and said.id]

    def cleaned(self) -> "Turn":
        """As it is stored."""
        return Turn(with_words(self.asked), self.answer and self.answer.cleaned())

    def pair(self) -> tuple[Said, Said]:
        """One message from each side, so that the roles of a history always alternate."""
        return Said("user", self.question or NO_TEXT), Said("assistant", self.reply or NO_ANSWER)


def speaker_of(name: object) -> str | None:
    """A message's `name` is often whatever a user typed, and a blank one must not fail the turn."""
    return None if name is None else mended(str(name)).strip() or None


def as_turns(messages: Iterable[Said]) -> list[Turn]:
    """Of the users' messages and the answers. An answer that follows another is a turn with no question."""
    turns: list[Turn] = []
    asked: list[Said] = []
    for said in messages:
        if said.role == "user":
            asked.append(said)
        elif said.role == "assistant":
            turns.append(Turn(asked, said))
            asked = []
    return [*turns, Turn(asked)] if asked else turns


def asked_in(messages: Sequence[Said]) -> range:
    """Where the last turn's question is: the last of the users' messages, and those just before it."""
    stop = next((at + 1 for at in reversed(range(len(messages))) if messages[at].role == "user"), 0)
    start = stop
    while start and messages[start - 1].role == "user":
        start -= 1
    return range(start, stop)


def last_turn(messages: Sequence[Said]) -> Turn | None:
    """The last question, and the answer that the messages end with, as they would be stored."""
    if not (asked := asked_in(messages)):
        return None
    answer = messages[-1] if messages[-1].role == "assistant" else None
    return Turn(messages[asked.start : asked.stop], answer).cleaned()


def with_words(messages: Iterable[Said]) -> list[Said]:
    return [cleaned for said in messages if (cleaned := said.cleaned()).text]
