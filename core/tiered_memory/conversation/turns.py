"""Messages, and the turns that they make. A turn is what users said, and what the model did about it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any, Final, Literal, NamedTuple, TypeAlias

from tiered_memory.conversation.text import mended, own_words, without_reasoning

# "call" is a model's message that calls tools, and "tool" is a result or any other item of a provider's.
# "aside" has the user's role in a prompt, but no user wrote it.
Part: TypeAlias = Literal["system", "user", "aside", "call", "tool", "assistant"]

# Chat templates refuse two messages in a row from one side, and providers refuse an empty one.
NO_TEXT: Final = "[no text]"
NO_ANSWER: Final = "[no answer]"

_MODELS: Final = ("call", "assistant")


class Said(NamedTuple):
    """A message of any framework, or a stored one."""

    role: Part
    text: str
    speaker: str | None = None  # a user's name, or a tool's
    id: str | None = None
    tools: tuple[str, ...] = ()  # those that it calls
    raw: Any = None  # the framework's own message

    def cleaned(self) -> "Said":
        """As it is stored."""
        text = own_words(without_reasoning(self.text) if self.role in _MODELS else self.text)
        return self._replace(text="" if text in (NO_TEXT, NO_ANSWER) or text.isspace() else text)


@dataclass(frozen=True, slots=True)
class Turn:
    messages: Sequence[Said]

    @property
    def asked(self) -> list[Said]:
        return [said for said in self.messages if said.role == "user"]

    @property
    def answer(self) -> Said | None:
        """The model's last message, unless that calls a tool."""
        last = next((said for said in reversed(self.messages) if said.role in _MODELS), None)
        return last if last and last.role == "assistant" else None

    @property
    def steps(self) -> list[Said]:
        """Tool calls, their results, and drafts of the answer."""
        answer = self.answer
        return [said for said in self.messages if said.role in (*_MODELS, "tool") and said is not answer]

    @property
    def question(self) -> str:
        """All that was asked as one message, with the speakers' names."""
        texts = (f"{said.speaker}: {said.text}" if said.speaker else said.text for said in self.asked)
        return "\n\n".join(texts)

    @property
    def reply(self) -> str:
        return answer.text if (answer := self.answer) else ""

    @property
    def ids(self) -> list[str]:
        return [said.id for said in self.messages if said.id]

    def cleaned(self) -> "Turn":
        """As it is stored: the question and the answer."""
        # A message that was sent again, because the model had failed, is still in a checkpointed thread.
        asked = [[*same][-1] for _, same in groupby(with_words(self.asked), lambda said: said[:3])]
        # A model may answer in the message that calls a tool, and then have nothing to add.
        drafts = (step for step in self.steps if step.role in _MODELS)
        replies = with_words(filter(None, [self.answer])) or with_words(drafts)
        reply = "\n\n".join(said.text for said in replies)
        return Turn([*asked, Said("assistant", reply)] if reply else asked)

    def pair(self) -> tuple[Said, Said]:
        """One message from each side, so that the roles of a history always alternate."""
        return Said("user", self.question or NO_TEXT), Said("assistant", self.reply or NO_ANSWER)


def speaker_of(name: object) -> str | None:
    """A message's `name` is often whatever a user typed, and a blank one must not fail the turn."""
    return None if name is None else mended(str(name)).strip() or None


def as_turns(messages: Iterable[Said]) -> list[Turn]:
    """Each message is in one of them. A user who speaks after the model has begins the next."""
    turns: list[list[Said]] = []
    is_over = True
    for said in messages:
        if not turns or (is_over and said.role == "user"):
            turns.append([])
            is_over = False
        turns[-1].append(said)
        is_over = is_over or said.role in (*_MODELS, "tool")
    return list(map(Turn, turns))


def asked_in(messages: Sequence[Said]) -> range:
    """Where the last turn's question is: from the first of its users' messages to the last."""
    start = len(messages) - sum(len(turn.messages) for turn in as_turns(messages)[-1:])
    places = [at for at in range(start, len(messages)) if messages[at].role == "user"]
    return range(places[0], places[-1] + 1) if places else range(0)


def earlier_in(messages: Sequence[Said]) -> list[Said] | None:
    """What comes before the last question, if that shows that the caller keeps the history."""
    before = list(messages[: asked_in(messages).start])
    return before if any(said.role in ("user", *_MODELS) for said in before) else None


def with_words(messages: Iterable[Said]) -> list[Said]:
    return [cleaned for said in messages if (cleaned := said.cleaned()).text]
