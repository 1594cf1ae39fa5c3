"""A turn from the user's message to its answer, during which the model may be called several times."""

from collections.abc import Callable, Iterable, Sequence
from functools import cache, partial
from typing import Any, TypeAlias

from tiered_memory.conversation import obeying, placement, recording
from tiered_memory.conversation.history import Transcript
from tiered_memory.conversation.placement import Format, M
from tiered_memory.conversation.receipts import Receipt, Receipts
from tiered_memory.conversation.screening import without_secrets
from tiered_memory.conversation.session import Session
from tiered_memory.conversation.text import own_words
from tiered_memory.conversation.turns import Said, Turn, asked_in, with_words
from tiered_memory.records import Context, Record
from tiered_memory.threads import once

Tracer: TypeAlias = Callable[[str, Callable[[], Context]], object]
"""Runs a recall, given with its query, so that the framework's tracing sees it."""


class OpenTurn:
    """Recalls once, arranges each request, and records the answer. It lives in RAM, and may be lost.

    `before` is what comes ahead of the question, if the caller keeps the history. `receipts` are those that
    the caller has saved for it, and `receipt` is this turn's, if it is worth saving.
    """

    def __init__(
        self,
        session: Session,
        asked: Sequence[Said],
        before: Sequence[Said] | None = None,
        receipts: Iterable[Sequence[Any]] = (),
    ) -> None:
        self.session, self.asked, self.before = session, Turn(asked).asked, before
        self.receipt: list[Any] | None = None
        self._config, self._saved = session._config, [Receipt(*each) for each in receipts]
        self._recalled: Context | None = None
        self._foreseen: obeying.Foreseen | None = None
        self._prefix: int | None = None
        self._replies_to_prefix: set[int] = set()

    @property
    def block(self) -> str:
        return self._recalled.text if self._recalled else ""

    def history(self) -> list[Said]:
        """The session's recent turns, without the one that this turn replaces."""
        with self._config.guard("read the history"):
            replaced = self._replaced.ids
            return [said for turn in self._transcript().recent(replaced) for said in turn.pair()]
        return []

    def revised(self, messages: Sequence[Said]) -> list[Said]:
        """Finished turns that the caller keeps, without what has been forgotten or changed since."""
        with self._config.guard("read the history"):
            return Receipts(self._transcript(), self._saved).revised(messages) if messages else []
        return list(messages)

    def unrecorded(self, turns: Sequence[Turn]) -> Sequence[Turn]:
        """For a host that shows its turns again and again: those after the last one that was recorded."""
        with self._config.guard("read the history"):
            receipts = Receipts(self.session._transcript())
            known = (at + 1 for at in reversed(range(len(turns))) if receipts.knows(turns[at].cleaned()))
            return turns[next(known, 0) :]
        return []

    def recall(self, shown: Iterable[Said], trace: Tracer | None = None) -> Context:
        """The block, without what the prompt shows. It stays the same, unless a memory in it has changed."""
        texts = [said.cleaned().text for said in (*self._replaced.messages, *shown) if said.role != "system"]
        question, earlier = "\n".join(said.text for said in with_words(self.asked)), self._recalled
        recall = cache(partial(self.session._context, question, texts, earlier, self._foresee))
        if trace and (earlier is None or recall() is not earlier):
            trace(question, recall)
        self._recalled = recall()
        return self._recalled

    def request(self, messages: Sequence[M], format: Format[M], *, with_block: bool = True) -> list[M]:
        """The messages for the next call of the model."""
        self.note_call([format.read(message) for message in messages])
        return self.arranged(messages, format, with_block=with_block)

    def note_call(self, messages: Sequence[Said]) -> None:
        """Note what the model's next reply will have come after."""
        asked = self._asked_in(messages)
        prefix = hash((self.block, *(said.text for said in messages[: asked.stop])))
        if prefix != self._prefix:
            self._prefix, self._replies_to_prefix = prefix, set()
        self._replies_to_prefix.add(len(_replies(messages, asked.stop)))

    def arranged(self, messages: Sequence[M], format: Format[M], *, with_block: bool = True) -> list[M]:
        """With the block, unless they hold it, and without the thinking that is no longer valid.

        Claude refuses a thinking block if anything before it has changed. Earlier turns have lost their
        blocks, so their thinking is left out. This turn's is kept if it came after this very prefix.
        """
        said = [format.read(message) for message in messages]
        asked, block = self._asked_in(said), self.block
        valid = {at for n, at in enumerate(_replies(said, asked.stop)) if n in self._replies_to_prefix}
        sent = [placement.sendable(message, format) for message in messages]
        for at in {*_replies(said, 0)} - valid:
            sent[at] = placement.without_thinking(sent[at], format)
        if not (block and with_block) or any(block in each.text for each in said[: asked.stop]):
            return sent
        if self._config.placement == "system":
            return placement.in_system(sent, format, block)
        if not asked:
            return [*sent[: asked.stop], format.write(Said("user", block)), *sent[asked.stop :]]
        # Last, so that the user's words are cached too. But a template may end in a cue, such as "Answer:".
        words = own_words(self.asked[-1].text).rstrip() if self.asked else ""
        is_template = not own_words(said[asked[-1]].text).rstrip().endswith(words)
        sent[asked[-1]] = placement.joined(sent[asked[-1]], format, block, first=is_template)
        return sent

    def record(self, answer: str, steps: Iterable[Said] = (), results: Sequence[Said] = ()) -> list[Record]:
        """`steps` came between the question and the answer. `results` are of the tools that succeeded."""
        with self._config.guard("record the turn"):
            # With no id and no history, it cannot repeat a stored turn, so a server need not be asked first.
            chat = self.session._transcript(fresh=self._may_repeat or not self._config.remember)
            receipts = Receipts(chat, self._saved)
            turn = Turn([*self.asked, *steps, Said("assistant", answer)])
            earlier = recording.replaced_by(chat, receipts, self.asked, self.before)
            written, receipt = recording.record(chat, receipts, turn, earlier, results, self.before or ())
            # A store in RAM starts empty, and would seem to have forgotten the whole thread.
            self.receipt = [*receipt] if receipt and chat.engine.options.location.target is not None else None
            return [entry.record(self.session.scope) for entry in written]
        return []

    def _transcript(self) -> Transcript:
        """As it will be once this turn's request to forget, if there is one, has been obeyed."""
        _, chat = self._replaced, self.session._transcript()  # in that order, since the first may write
        return chat.without(self._foresee(chat).ids)

    def _foresee(self, chat: Transcript) -> obeying.Foreseen:
        if self._foreseen is None:
            _, before = recording.answered(chat, self.before or (), self._replaced)
            asked = without_secrets(chat.engine, with_words(self.asked), before, chat.key)
            self._foreseen = obeying.foreseen(chat, asked, before, self._replaced.ids)
        return self._foreseen

    @property
    def _may_repeat(self) -> bool:
        return self.before is not None or any(said.id for said in self.asked)

    @once
    def _replaced(self) -> Turn:
        """The stored turn that this one takes the place of, or else an empty one."""
        with self._config.guard("read the history"):
            if self._may_repeat:
                receipts = Receipts(chat := self.session._transcript(), self._saved)
                if earlier := recording.replaced_by(chat, receipts, self.asked, self.before):
                    return earlier
                if self.before and self._config.remember:
                    recording.follow_edit(chat, receipts, self.before)
        return Turn([])

    def _asked_in(self, said: Sequence[Said]) -> range:
        """Middleware may add messages in the user's role after the question, or summarise it away."""
        key = self.asked[-1].id if self.asked else None
        stop = next((at + 1 for at, each in enumerate(said) if key and each.id == key), len(said))
        if asked := asked_in(said[:stop]):
            return asked
        start = next((at for at, each in enumerate(said) if each.role != "system"), len(said))
        return range(start, start + (start < len(said) and said[start].role == "aside"))


def _replies(messages: Sequence[Said], start: int) -> list[int]:
    return [at for at in range(start, len(messages)) if messages[at].role in ("call", "assistant")]
