"""What every write that comes from a chat goes through before it is embedded or stored."""

from collections.abc import Sequence
from typing import Final

from tiered_memory.conversation.turns import Said
from tiered_memory.engine import Engine
from tiered_memory.reading import secrets

_MOST_ECHOES: Final = 100  # secrets that are also looked for where their form does not give them away


def without_secrets(engine: Engine, turn: Sequence[Said]) -> list[Said]:
    """The one place that redacts. It takes a whole turn, since a reply may repeat a password bare."""
    if not engine.settings.redact_secrets:
        return list(turn)
    found = [said.text[start:end] for said in turn for start, end in secrets.spans(said.text)]
    also = list(dict.fromkeys(found))[:_MOST_ECHOES]
    return [said._replace(text=secrets.redacted(said.text, also)) if also else said for said in turn]
