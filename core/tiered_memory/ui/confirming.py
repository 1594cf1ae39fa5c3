"""Showing what a deletion takes, and deleting only if that is still the whole of it."""

from collections.abc import Mapping, Set

from tiered_memory.engine import Snapshot, deleting
from tiered_memory.entry import Entry, digest
from tiered_memory.profile.forgetting import Loss
from tiered_memory.ui.view import View


def key_of(id: str) -> str:
    """A short name for a memory, in a form or an address."""
    return f"m{digest(id)[:10]}"


def choice(view: View, asked: Mapping[str, str]) -> deleting.Choice:
    def may_take(entry: Entry) -> bool:
        """The results of the tools that their chats called go too, though they never see those."""
        return view.shows(entry) or bool(entry.voice == "tool" and entry.session)

    engine = view.engine
    if "all" in asked:
        return deleting.everything(engine, may_take)
    if topic := asked.get("topic", "").strip():
        return deleting.about(engine, topic, may_take)
    if hold := asked.get("hold"):
        return deleting.held(engine, hold, may_take)
    id = asked.get("id", "")
    return deleting.named(
        engine, [id], lambda entry: view.shows(entry) if entry.id == id else may_take(entry)
    )


def confirm(view: View, choose: deleting.Choice, shown: str, unticked: Set[str]) -> str:
    """Says what came of it. The list is compared within the commit, so nothing can slip in."""
    outcome = "changed"

    def checked(snapshot: Snapshot) -> Loss:
        nonlocal outcome
        loss, rows, fingerprint = listed(view, choose(snapshot))
        loss.spare([entry.id for entry in rows if key_of(entry.id) in unticked])
        is_ticked, is_same = any(entry.id in loss.sure for entry in rows), fingerprint == shown
        if is_ticked:
            outcome = "forgotten" if is_same else "changed"
        else:  # after a double click, the first has taken all that was ticked
            outcome = "kept" if is_same and rows else "forgotten"
        return loss if (is_ticked and is_same) or not rows else deleting.loss_in(view.engine, snapshot)

    deleting.forget(view.engine, view.address, checked, (), dry_run=False)
    return outcome


def listed(view: View, loss: Loss) -> tuple[Loss, list[Entry], str]:
    """With the rows that the visitor sees, and a fingerprint of what goes from each."""
    loss.make_sure()  # they can untick what a model linked wrongly, so nothing has to wait
    rows = list(filter(view.shows, loss.entries))
    takes = ((entry.text, loss.sure[entry.id]) for entry in rows)
    parts = (repr((text, t.id, sorted(t.facts), t.rest, sorted(t.versions))) for text, t in takes)
    return loss, rows, digest(*parts)
