"""What every write that comes from a chat goes through before it is embedded or stored."""

from collections.abc import Hashable, Sequence
from typing import Final
from weakref import WeakKeyDictionary

from tiered_memory.conversation.turns import Said
from tiered_memory.engine import Engine
from tiered_memory.reading import secrets
from tiered_memory.reading.reader import SURE
from tiered_memory.threads import Latest

_MOST_ECHOES: Final = 100  # secrets that are also looked for where their form does not give them away

# A later reply may repeat one, from a history that the caller keeps.
_told: Final[WeakKeyDictionary[Engine, Latest[list[str]]]] = WeakKeyDictionary()


def without_secrets(
    engine: Engine, turn: Sequence[Said], before: str = "", chat: Hashable = None
) -> list[Said]:
    """The one place that redacts. It takes a whole turn, since a reply may repeat a password bare.

    What is given as a user's is also read for passwords in prose. `before` is the message that it answers.
    """
    if not engine.settings.redact_secrets:
        return list(turn)
    sessions = _told.setdefault(engine, Latest())
    found = [said.text[start:end] for said in turn for start, end in secrets.spans(said.text)]
    for text in (secrets.redacted(said.text) for said in turn if said.role == "user"):
        read = (said for said in engine.options.reader.read(text, before) if said.kind == "secret")
        found += [text[said.start : said.end] for said in read if said.confidence >= SURE]
    found = [secret for secret in found if secret.strip("[]") not in secrets.MARKER]
    also = list(dict.fromkeys([*found, *(sessions.get(chat) or ())]))[:_MOST_ECHOES]
    if found and chat:
        sessions.add(chat, also)
    return [said._replace(text=secrets.redacted(said.text, also)) if also else said for said in turn]
