"""The model-written users in users/, as data sets. users/README.md gives their format."""

import re
from datetime import UTC, datetime, timedelta
from pathlib import Path

from training import marks

FOLDER = Path(__file__).with_name("users")
_QUOTE = re.compile(r"\{(\w+):([^{}]*)\}")


def load(kind):
    text = "\n".join(line for path in sorted(FOLDER.glob(f"{kind}*.txt")) for line in marks.lines(path))
    return [_scope(*user.splitlines()) for user in f"\n{text}".split("\n# ")[1:]]


def only(scopes, *, turns):
    """The scopes with their turns alone or their notes alone, where all of a memory is the evidence."""
    found = []
    for scope in scopes:
        items = {item["id"]: item for item in scope["items"] if bool(item["session"]) == turns}
        asked = (
            q | {"evidence": [id for id in q["evidence"] if id in items], "quotes": []}
            for q in scope["questions"]
        )
        found.append(
            scope | {"items": list(items.values()), "questions": [q for q in asked if q["evidence"]]}
        )
    return found


def _scope(name, *lines):
    items, quotes, questions, impersonal, day = [], {}, [], [], None
    for line in lines:
        mark, _, rest = line.partition(" ")
        if mark == "@":
            day = datetime.fromisoformat(rest.strip()).replace(hour=9, tzinfo=UTC)
        elif mark == "!":
            impersonal.append(rest)
        elif mark == "?":
            ids, _, text = rest.partition(" | ")
            needed = [quotes[id] for id in ids.split() if not id.startswith("-")]
            questions.append(
                {
                    "q": text,
                    "at": day and (day + timedelta(days=10)).isoformat(),
                    "evidence": list(dict.fromkeys(item for item, _ in needed)),
                    "quotes": [words for _, words in needed],
                    "stale": [quotes[id[1:]][1] for id in ids.split() if id.startswith("-")],
                }
            )
        else:
            speaker, _, text = (None, "", rest) if mark == "-" else line.partition(": ")
            id, at = str(len(items)), day and day.isoformat()
            quotes |= {quote: (id, words) for quote, words in _QUOTE.findall(text)}
            items.append(
                {
                    "id": id,
                    "text": _QUOTE.sub(r"\2", text),
                    "speaker": speaker,
                    "session": speaker and at,
                    "at": at,
                }
            )
    speakers = list(dict.fromkeys(item["speaker"] for item in items if item["speaker"]))
    return {
        "scope": name,
        "items": items,
        "questions": questions,
        "impersonal": impersonal,
        "speakers": speakers,
    }
