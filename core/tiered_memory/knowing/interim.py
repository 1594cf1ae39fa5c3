"""A scope's profile, worked out afresh, until the index holds it."""

from dataclasses import replace

from tiered_memory.engine import Engine, Snapshot
from tiered_memory.facts.noticing import notice
from tiered_memory.facts.profile import Profile


def profile_of(engine: Engine, snapshot: Snapshot) -> Profile:
    entries = [replace(v[-1], vectors=snapshot.vectors(v[-1])) for v in snapshot.memories()]
    return Profile(engine.options.embedder).changed(notice(entries, engine.options.embedder))
