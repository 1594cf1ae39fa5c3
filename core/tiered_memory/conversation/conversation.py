"""One session of one scope."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any
from uuid import uuid4

from tiered_memory import arguments
from tiered_memory.arguments import NameLike
from tiered_memory.conversation.history import (
    MESSAGE_TOKENS,
    Message,
    Said,
    latest_within,
    recorded,
    turns_among,
)
from tiered_memory.conversation.learning import learn
from tiered_memory.conversation.observations import default_importance, observation
from tiered_memory.conversation.options import Choices
from tiered_memory.conversation.text import Content, text_of, without_blocks
from tiered_memory.display import html, tables
from tiered_memory.engine import recalling, writing
from tiered_memory.engine.draft import Draft
from tiered_memory.engine.view import View
from tiered_memory.engine.workspace import Workspace
from tiered_memory.entry import digest
from tiered_memory.errors import MemoryRefusedError
from tiered_memory.filters import Filter
from tiered_memory.notes import Note, as_note, screen
from tiered_memory.records import Context, Hit, Record, Tier
from tiered_memory.threads import in_thread


class Conversation:
    """Made by `TieredMemory.conversation`. It holds no state, so making one for each request is fine."""

    def __init__(
        self, workspace: Callable[[], Workspace], scope: str | None, session: str | None, choices: Choices
    ) -> None:
        self._workspace, self._choices = workspace, choices
        self.scope = scope
        self.session = session or uuid4().hex

    def context(
        self, message: Content, *, shown: Iterable[str] | None = None, reuse: Context | None = None
    ) -> Context:
        """The memories for the user's message, without the turns that the prompt already holds.

        Those are taken to be `history()`. If your prompt holds other messages instead, give their texts,
        oldest first, as `shown`. An agent calls its model several times in a turn: give the turn's earlier
        result as `reuse`, and it comes back unless one of its memories has been changed or forgotten.
        """
        choices = self._choices
        with choices.guard("recall"):
            workspace = self._workspace()
            with workspace.view(workspace.address(self.scope)) as view:
                if reuse is not None and all(_stands(view, hit) for hit in reuse.hits):
                    return reuse
                if shown is None:
                    recent = self._recent(workspace, view)
                    hidden, texts = [said.id for said in recent if said.id], [said.text for said in recent]
                else:
                    texts = list(shown)
                    hidden = turns_among(view, self.session, texts)
            question = replace(self._question(message), lead_up="\n".join(texts[-2:]), hidden=hidden)
            return recalling.context(workspace, question, choices.budget, choices.k)
        return _nothing(choices.budget)

    def recall(self, query: str, *, k: int | None = None) -> list[Hit]:
        """Hits instead of a block, best first: the best `k`, and if a `budget` was given, those that fit."""
        choices = self._choices
        k = choices.k if k is None else arguments.count("k", k)
        with choices.guard("recall"):
            workspace, question = self._workspace(), self._question(query)
            if choices.gave("budget"):
                return recalling.context(workspace, question, choices.budget, k).hits[:k]
            return recalling.recall(workspace, question, workspace.settings.k if k is None else k)
        return []

    def history(self) -> list[Message]:
        """The latest whole turns that fit `history_budget`, oldest first, as chat APIs take them."""
        with self._choices.guard("read the history"):
            workspace = self._workspace()
            with workspace.view(workspace.address(self.scope)) as view:
                recent = self._recent(workspace, view)
            return [{"role": role, "content": text} for role, text, _ in recent]
        return []

    def record(self, message: Content, answer: Content, *, id: NameLike | None = None) -> list[Record]:
        """Store a finished turn, in one write. A turn with an `id` is stored once, however often given."""
        with self._choices.guard("record the turn"):
            workspace = self._workspace()
            address = workspace.address(self.scope)
            turn = uuid4().hex if id is None else arguments.name("id", id)
            both = (
                Said("user", _text("message", message)),
                Said("assistant", without_blocks(_text("answer", answer))),
            )
            spoken = [
                said._replace(id=digest(self.session, turn, said.role)) for said in both if said.text.strip()
            ]
            if not self._choices.remember:
                with workspace.view(address) as view:
                    workspace.transcripts.extend((address, self.session), view.head.cleared, spoken)
                return []
            tier = self._choices.remember_tier
            notes = self._notes(
                workspace,
                [{"text": text, "speaker": role, "id": id, "tier": tier} for role, text, id in spoken],
            )
            cleared = None

            def is_new(draft: Draft) -> bool:
                nonlocal cleared
                cleared = draft.head.cleared
                return not any(said.id and draft.get(said.id) for said in spoken)

            records = writing.remember(workspace, notes, only_if=is_new)
            if self._choices.llm and records and records[0].speaker == "user":
                workspace.lanes.submit(
                    address, partial(learn, workspace, self._choices.llm, records, cleared)
                )
            return records
        return []

    def observe(self, tool: str, result: object) -> Record | None:
        """Keep a tool's result, clipped, in working memory. An error or an empty result is not kept."""
        text = None if result is None or isinstance(result, BaseException) else observation(str(result))
        if text is None or not self._choices.remember:
            return None
        with self._choices.guard("keep a tool's result"):
            workspace, tool = self._workspace(), arguments.name("tool", tool)
            fields = {
                "text": text,
                "id": digest(self.session, tool, text),
                "tier": Tier.WORKING,
                "speaker": f"tool:{tool}",
                "metadata": {"source": tool},
                "importance": (self._choices.importance or default_importance)(tool, text),
            }
            return next(iter(writing.remember(workspace, self._notes(workspace, [fields]))), None)
        return None

    def end(self) -> None:
        """Start the history afresh, promote the session's important scratch and drop the rest of it.

        The turns can still be recalled.
        """

        def edit(draft: Draft) -> None:
            own = [id for id, versions in draft.scratch.items() if versions[-1].session == self.session]
            for id in [*draft.cached.sessions.get(self.session, ()), *own]:
                *past, current = draft.stored(id)
                draft.put(id, (*past, replace(current, archived=True)))
            draft.retire(own)

        with self._choices.guard("end the session"):
            workspace = self._workspace()
            address = workspace.address(self.scope)
            workspace.change(address, edit)
            workspace.transcripts.drop((address, self.session))

    acontext = in_thread(context)
    arecall = in_thread(recall)
    ahistory = in_thread(history)
    arecord = in_thread(record)
    aobserve = in_thread(observe)
    aend = in_thread(end)

    def __repr__(self) -> str:
        return f"Conversation(scope={self.scope!r}, session={self.session!r})"

    def _repr_html_(self) -> str:
        return html.render(tables.messages(self.history(), repr(self)))

    def _question(self, text: Content) -> recalling.Question:
        return recalling.Question(
            self._workspace().address(self.scope),
            _text("message", text),
            Filter(self._choices.tier),
            self._choices.threshold,
            session=self.session,
        )

    def _recent(self, workspace: Workspace, view: View) -> list[Said]:
        budget = self._choices.history_budget
        messages = recorded(view, self.session, budget // MESSAGE_TOKENS)
        if not self._choices.remember:
            messages += workspace.transcripts.get((view.cached.address, self.session), view.head.cleared)
        return latest_within(messages, budget, workspace.options.count_tokens)

    def _notes(self, workspace: Workspace, items: list[dict[str, Any]]) -> list[Note]:
        """What the hook refuses is left out: that is its job, and no reason to fail the chat."""
        notes = []
        for fields in items:
            with suppress(MemoryRefusedError):
                note = as_note(fields | {"scope": self.scope, "session": self.session})
                notes.append(screen(note, workspace.options.before_write))
        return notes


def _text(argument: str, content: Content) -> str:
    return arguments.any_text(argument, text_of(content) if isinstance(content, list) else content)


def _stands(view: View, hit: Hit) -> bool:
    versions = view.get(hit.id)
    return bool(versions) and versions[-1].text == hit.text


def _nothing(budget: int) -> Context:
    return Context("", 0, budget, list, _nothing)
