"""Storing a turn once: what the users said, and the answer that they ended with."""

from collections.abc import Sequence
from contextlib import suppress
from itertools import groupby
from typing import Any
from uuid import uuid4

from tiered_memory import arguments
from tiered_memory.conversation.forgetting import commit_turn
from tiered_memory.conversation.history import CUT, Transcript, as_said
from tiered_memory.conversation.learning import learn_later
from tiered_memory.conversation.turns import Said, Turn, last_turn, with_words
from tiered_memory.engine import operations
from tiered_memory.entry import Entry, digest
from tiered_memory.errors import MemoryRefusedError
from tiered_memory.notes import Note, as_note, screen
from tiered_memory.recall.prompt import escape_placeholders


def record(
    chat: Transcript, asked: Sequence[Said], answer: str, before: Sequence[Said] | None
) -> list[Entry]:
    """`before` is what the caller showed ahead of the question, if the caller keeps the history."""
    # A message that was sent again, because the model had failed, is still in a checkpointed thread.
    asked = [[*same][-1] for _, same in groupby(asked, lambda said: (said.speaker, said.text))]
    turn = _identified(chat.session, asked, answer)
    spoken = with_words([*turn.asked, *filter(None, [turn.answer])])
    for said in spoken:
        arguments.any_text("message" if said.role == "user" else "answer", said.text)
    if not chat.config.remember:
        chat.engine.transcripts.extend((chat.address, chat.session), chat.snapshot.cleared, spoken)
        return []
    if earlier := answered_before(chat, asked, before):
        return _answer_again(chat, earlier, spoken, by_id=bool({*earlier.ids} & {*turn.ids}))
    new = [said for said in spoken if not chat.entry(said.id)]
    is_new = [operations.IfAbsent(said.id) for said in new if said.id]
    written = commit_turn(
        chat.engine, chat.address, [*is_new, *_remembering(chat, new)], chat.config.on_forget
    )
    if chat.config.llm:
        learn_later(chat.engine, chat.config.llm, chat.address, written)
    return written


def answered_before(chat: Transcript, asked: Sequence[Said], before: Sequence[Said] | None) -> Turn | None:
    """The stored turn that this one regenerates, or that another agent has already answered.

    It is known by the id of the user's message. Failing that, it is the session's last turn, if that has the
    same question and the caller's history stops just short of it.
    """
    turn = _identified(chat.session, asked, "")
    stored = [said for id in turn.ids if (entry := chat.entry(id)) and (said := as_said(entry))]
    if any(said.id in turn.ids[-2:] for said in stored):
        answer = stored.pop() if stored[-1].role == "assistant" else None
        return Turn(stored, answer)
    if before is None or not chat.turns or not _same_question(chat.turns[-1], Turn(with_words(asked))):
        return None
    last, shown = chat.turns[-1], last_turn(before)
    if not before:
        return last
    if shown is None or len(chat.turns) < 2 or not _same_question(shown, chat.turns[-2]):
        return None
    # If the user said the same twice in a row, only the answers tell which turn the history ends with.
    is_left_out = _same_answer(shown, chat.turns[-2]) and not _same_answer(shown, last)
    return last if is_left_out or not _same_question(shown, last) else None


def follow_edit(chat: Transcript, before: Sequence[Said]) -> list[Entry]:
    """If the caller's history ends with the session's last turn but another answer, store that answer."""
    shown = last_turn(before)
    if not (shown and shown.answer and shown.reply and chat.turns and chat.config.remember):
        return []
    last = chat.turns[-1]
    if not last.answer or not _same_question(shown, last) or shown.reply.endswith((CUT, "…", "...")):
        return []
    if any(_same_question(shown, turn) and _same_answer(shown, turn) for turn in reversed(chat.turns)):
        return []
    return _rewrite(chat, last.answer, shown.reply)


def screened(chat: Transcript, **fields: Any) -> Note | None:
    """None if the hook refuses it: that is its job, and no reason to fail the chat."""
    with suppress(MemoryRefusedError):
        note = as_note(fields | {"scope": chat.address.scope, "session": chat.session})
        return screen(note, chat.engine.options.before_write)
    return None


def _identified(session: str, asked: Sequence[Said], answer: str) -> Turn:
    """With the ids of their memories, which follow from the messages' own."""
    keys = [said.id or uuid4().hex for said in asked] or [uuid4().hex]
    return Turn(
        [said._replace(id=digest(session, key, "user")) for said, key in zip(asked, keys, strict=False)],
        Said("assistant", answer, id=digest(session, keys[-1], "assistant")),
    )


def _answer_again(chat: Transcript, earlier: Turn, spoken: list[Said], *, by_id: bool) -> list[Entry]:
    """It never brings back a turn that was withheld, or whose question has since been changed."""
    entries = [entry for id in earlier.ids if (entry := chat.entry(id))]
    if not spoken or spoken[-1].role != "assistant" or any(entry.withheld for entry in entries):
        return []
    *asked, answer = spoken
    kept = [said.text for said in earlier.asked]
    differs = by_id and kept != [said.text for said in asked]
    if differs and kept != [each.note.text for each in _remembering(chat, asked)]:  # not just redacted
        return []
    if earlier.answer:
        return _rewrite(chat, earlier.answer, answer.text)
    guards = operations.IfPresent(entries[-1].id), operations.IfAbsent(answer.id or "")
    return chat.engine.commit(chat.address, [*guards, *_remembering(chat, [answer])])


def _rewrite(chat: Transcript, old: Said, text: str) -> list[Entry]:
    """An answer that the application has updated stays as the application left it."""
    if not old.id or text == old.text or len(chat.snapshot.get(old.id)) != 1:
        return []
    notes = [remembering.note for remembering in _remembering(chat, [old._replace(text=text)])]
    if not notes or notes[0].text == old.text:
        return []
    return chat.engine.commit(
        chat.address, [operations.IfPresent(old.id), operations.Rewrite(old.id, notes[0].text)]
    )


def _remembering(chat: Transcript, messages: Sequence[Said]) -> list[operations.Remember]:
    remembering = []
    for said in messages:
        fields = dict(text=said.text, speaker=said.speaker or said.role, id=said.id)
        if note := screened(chat, **fields, tier=chat.config.remember_tier):
            remembering.append(operations.Remember(note, marks={"role": "user"} if said.speaker else {}))
    return remembering


def _same_question(one: Turn, other: Turn) -> bool:
    return bool(one.asked) and _plain(one.question) == _plain(other.question)


def _same_answer(one: Turn, other: Turn) -> bool:
    return _plain(one.reply) == _plain(other.reply)


def _plain(text: str) -> str:
    """A history that we supplied may come back as it was written for a template."""
    return escape_placeholders(text.strip())
