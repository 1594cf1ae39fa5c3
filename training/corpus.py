"""What the reader learns from: the examples, varied as people and hosts vary them, and some public data."""

import gzip
import json
import random
import re
import zlib
from collections import defaultdict
from pathlib import Path

from tiered_memory.reading.subjects import FEW, TOPIC_OF, TOPICS
from tiered_memory.text.terms import terms_of
from training import marks
from training.marks import EXAMPLES, Message, Piece

HELD_OUT = 25  # one example in this many is kept for checking
STRESS = 3  # times that an epoch has the examples of a file that is new to the network
REPLIES = (
    "Noted.",
    "Okay.",
    "Got it.",
    "Sure, here you go.",
    "You're welcome!",
    "Done.",
    "Entendido.",
    "好的。",
)
LABELS = ("Paolo: ", "Mei: ", "user: ", "@assistant ", "Update: ", "FYI - ", "Note: ", "1. ", "- ", "14:02 ")
OPENERS = ("By the way, ", "Also, ", "ok so ", "Actually, ", "Hi! ", "btw ", "Thanks. ", "For context, ")
LEAD_INS = (
    "what I told you about ",
    "everything about ",
    "what I said about ",
    "the stuff about ",
    "about ",
    "anything to do with ",
    "what you know about ",
)
WHEN = (" last week", " last month", " yesterday", " in March", " recently", " two weeks ago", " last year")
_FIRST_PERSON = re.compile(r"\b(i|im|my|we|our|me)\b|我", re.IGNORECASE)


def is_held_out(text, one_in=HELD_OUT):
    return zlib.crc32(text.encode()) % one_in == 0


def rows_in(folder, stressed=()):
    paths = sorted((EXAMPLES / folder).glob("*.txt"))
    paths += (STRESS - 1) * [path for path in paths if any(map(path.samefile, stressed))]
    return [row for path in paths for row in marks.lines(path)]


def public(folder, name):
    with gzip.open(Path(folder, f"{name}.jsonl.gz"), "rt", encoding="utf-8") as lines:
        return [json.loads(line) for line in lines]


def labelled(folder):
    """Public messages, with the marks that public-labels.jsonl gives them by their row and offsets."""
    sources = {}
    for name, row, spans in map(json.loads, marks.lines(EXAMPLES / "public-labels.jsonl")):
        said = (sources.get(name) or sources.setdefault(name, public(folder, name)))[row]
        pieces, done = [], 0
        for start, end, *details, parts in spans:
            pieces += Piece(said["text"][done:start]), Piece(said["text"][start:end], *details, parts)
            done = end
        yield Message(said.get("prev", ""), (*pieces, Piece(said["text"][done:])))


class Corpus:
    """`folder` holds the public data. Each method gives one epoch, which differs from the last."""

    def __init__(self, folder, stressed=()):
        self.chance = random.Random(0)

        def plain(rows):
            return [marks.message(row, is_detailed=False) for row in rows]

        written = [*map(marks.message, rows_in("messages", stressed)), *labelled(folder)]
        self.held_out = [message for message in written if is_held_out(message.text)]
        self._written = [message for message in written if not is_held_out(message.text)]
        self._written += plain(marks.lines(folder / "marked.txt"))
        self._written += 2 * plain(marks.lines(folder / "marked_prompts.txt"))  # real people are the hardest
        self.slots = list(marks.slots(rows_in("slots")))
        asked = (marks.request(row) for row in rows_in("requests"))
        self.impersonal = [
            text for text, purpose, _ in asked if purpose in ("none", "chat") and len(text) < 90
        ]
        self._sentences = plain(rows_in("sentences"))
        prompts = [row["text"] for row in public(folder, "prompts") if not _FIRST_PERSON.search(row["text"])]
        self._prompts = [Message("", (Piece(text[:300]),)) for text in prompts]
        self._befores = sorted({message.before for message in self._written if message.before})
        self._alone = [message for message in self._written if not message.before and len(message.text) < 200]
        self.facts = [
            (f"{message.before} {piece.text}" if piece.needs_question else piece.text, piece, message)
            for message in written
            for piece in message.pieces
            if piece.subject
        ]
        self._pairs = list(marks.pairs(rows_in("pairs", stressed)))
        shared = (row.split(" | ") for row in marks.lines(folder / "pairs.txt"))
        self._pairs += [tuple(row) for row in shared if len(row) == 3 and row[0] in "RBS"]
        self.held_out_pairs = [pair for pair in self._pairs if is_held_out(pair[1])]
        self._pairs = [pair for pair in self._pairs if not is_held_out(pair[1])]
        topics = list(marks.topics(rows_in("topics", stressed)))
        self.held_out_topics = [topic for topic in topics if is_held_out(topic[0]["1"], 6)]
        self._topics = [topic for topic in topics if not is_held_out(topic[0]["1"], 6)]
        self._by_subject = defaultdict(list)
        for text, piece, message in self.facts:
            self._by_subject[piece.subject].append((text, message.text))

    def messages(self):
        chance = self.chance
        some = [*self._written, *chance.sample(self._sentences, 1_500), *chance.sample(self._prompts, 300)]
        return [self._varied(message) for message in (*some, *map(self._stated, self._some_slots(1_500)))]

    def pairs(self):
        """With unrelated statements too, since most that meet in a profile are."""
        chance, pairs = self.chance, []
        for relation, earlier, later in self._pairs:
            turned = relation == "S" and chance.random() < 0.5
            pairs.append((relation, *map(self._retyped, (later, earlier) if turned else (earlier, later))))
        for _ in range(len(pairs) // 8):
            (earlier, one, _), (later, other, _) = chance.sample(self.facts, 2)
            if TOPIC_OF[one.subject] != TOPIC_OF[other.subject]:
                pairs.append(("B", earlier, chance.choice([later, chance.choice(self._pairs)[2]])))
        pairs += [("B", *pair) for pair in self._neighbours()]
        pairs += map(self._compared, self._some_slots(5_000))
        same = chance.sample(self._pairs, 100)
        return pairs + [("S", text, self._retyped(text, 1)) for _, text, _ in same]

    def topics(self):
        """(a topic, a text, whether it is meant)"""
        chance, found = self.chance, []
        for said, topic, about in self._topics:
            others = sorted(said.keys() - about)
            chosen = [*sorted(about), *chance.sample(others, min(2, len(others)))]
            found += [(topic, said[number], number in about) for number in chosen]
            found += [(topic, chance.choice(self.impersonal), False)] * (chance.random() < 0.5)
        for slot in self._some_slots(1_000):
            kin = [each for each in self.slots if TOPIC_OF[each.subject] == TOPIC_OF[slot.subject]]
            other, topic = (
                chance.choice(kin if chance.random() < 0.7 else self.slots),
                chance.choice(slot.topics),
            )
            found.append((topic, self._filled(slot, slot.holds + slot.changed), True))
            found += [(topic, self._filled(other, other.holds), False)] * (other.subject != slot.subject)
        for meant, near, names in _broad_topics():
            far = [s for s in sorted(self._by_subject) if TOPIC_OF[s] not in {TOPIC_OF[m] for m in meant}]
            for subjects in [meant, meant, near, far] * 8:
                span, whole = chance.choice(self._by_subject[chance.choice(subjects)])
                text = whole if subjects is meant and len(whole) < 120 and chance.random() < 0.4 else span
                found.append((chance.choice(names), text, subjects is meant))
        for text, piece, _ in chance.sample([fact for fact in self.facts if fact[1].parts], 400):
            start, end, _ = chance.choice(piece.parts)
            topic = chance.choice([piece.text[start:end], piece.text])
            other, its, _ = chance.choice(self.facts)
            found += [(topic, text, True)] + [(topic, other, False)] * (its.subject != piece.subject)
        return found

    def matters(self):
        """Each is a topic, followed by the texts that are about it."""
        found = [*self._topics, *marks.topics(rows_in("matters"))]
        matters = [[topic, *map(said.get, sorted(about))] for said, topic, about in found if about]
        for meant, _, names in _broad_topics():
            for name in names:
                subjects = self.chance.choices(meant, k=40)
                matters.append([name, *(self.chance.choice(self._by_subject[s][:60])[0] for s in subjects)])
        for slot in self.slots:
            matters += (
                [topic, *(self._filled(slot, slot.holds) for _ in range(4))] for topic in slot.topics[:3]
            )
        wordy = self.chance.sample([own for own in matters if own[0].startswith("my ")], 700)
        return matters + [[self.chance.choice(LEAD_INS) + topic, *texts] for topic, *texts in wordy]

    def _neighbours(self):
        """Statements that are as near to each other as rivals in a profile are, and that both hold."""
        chance = self.chance
        for text, piece, message in chance.sample(self.facts, 4_500):
            kin = [s for s in TOPICS[TOPIC_OF[piece.subject]] if s != piece.subject and s not in FEW]
            others = self._by_subject[
                piece.subject if piece.subject not in FEW else chance.choice(kin or ["hobby"])
            ]
            own = terms_of(text)
            other, whole = max(chance.choices(others, k=30), key=lambda pair: len(own & terms_of(pair[0])))
            if whole != message.text and 2 * len(own & terms_of(other)) <= len(own):
                yield chance.sample([text, other], 2)
        for _, piece, message in chance.sample(self.facts, 2_000):
            if others := [p.text for p in message.pieces if p.subject and p is not piece]:
                yield piece.text, chance.choice(others)
        for said, _, about in self._topics:
            if len(about) > 1:
                yield [said[number] for number in chance.sample(sorted(about), 2)]

    def _some_slots(self, count):
        """Those with many values have more to teach."""
        return self.chance.choices(self.slots, [len(slot.values) ** 0.5 for slot in self.slots], k=count)

    def _filled(self, slot, frames, value=None):
        return self.chance.choice(frames).replace("{}", value or self.chance.choice(slot.values))

    def _stated(self, slot):
        """A statement of a slot's value, often beside a request."""
        chance, value = self.chance, self.chance.choice(slot.values)
        frame = chance.choice(
            [each for each in slot.holds + slot.changed if len(each.split()) > 2] or slot.holds
        )
        start = frame.index("{}")
        fact = Piece(
            frame.replace("{}", value), "F", slot.subject, parts=((start, start + len(value), "key"),)
        )
        parts = chance.sample([(fact, Piece(".")), (Piece(chance.choice(self.impersonal)),)], 2)
        return Message("", (fact,) if chance.random() < 0.5 else (*parts[0], Piece(" "), *parts[1]))

    def _compared(self, slot):
        chance = self.chance
        old, new = chance.sample(slot.values, 2)
        kin = chance.choice([each for each in self.slots if TOPIC_OF[each.subject] == TOPIC_OF[slot.subject]])
        cases = [
            ("R" if slot.holds_one else "B", self._filled(slot, slot.holds, new), 4),
            ("R", self._filled(slot, slot.changed, new), 4 * slot.holds_one),
            ("R", self._filled(slot, slot.ended, old), 1),
            ("B", self._filled(slot, slot.ended, new), 0.7),
            ("B", self._filled(slot, slot.other, new), 2),
            ("B", self._filled(kin, kin.holds), kin.subject != slot.subject),
            ("S", self._filled(slot, slot.holds, old), 1),
        ]
        [(relation, later, _)] = chance.choices(cases, [weight for _, _, weight in cases])
        if chance.random() < 0.3 and any(later == frame.replace("{}", new) for frame in slot.changed):
            later += chance.choice(WHEN)  # or a date would come to mean that nothing has changed
        return relation, self._retyped(self._filled(slot, slot.holds, old)), self._retyped(later)

    def _varied(self, message):
        chance, pieces, before = self.chance, list(message.pieces), message.before
        is_detailed, roll = message.is_detailed, chance.random()
        if not before and roll < 0.14:  # people say several things in one message, some of them at length
            others = chance.sample(self._alone, 1 + (roll < 0.07)) + chance.sample(self._prompts, roll < 0.03)
            parts = chance.sample([message, *others], len(others) + 1)
            pieces = [piece for part in parts for piece in (*_ended(part), Piece(chance.choice("  \n")))][:-1]
            is_detailed = all(part.is_detailed for part in parts)
        elif roll > 0.94:
            pieces.insert(0, Piece(chance.choice(LABELS + OPENERS * message.text.isascii())))
        if chance.random() < 0.15:
            pieces = [
                p if len(p.text.lower()) != len(p.text) else p._replace(text=p.text.lower()) for p in pieces
            ]
        if chance.random() < 0.15:  # with spaces in their place, so that the parts' offsets hold
            pieces = [
                p if p.mark == "P" else p._replace(text=re.sub(r"[.,?!](?!\w)", " ", p.text)) for p in pieces
            ]
        if not before and chance.random() < 0.3:
            is_brief = len(message.text) < 30  # and so might be read as an answer
            before = chance.choice(REPLIES if is_brief or chance.random() < 0.5 else self._befores)
        return Message(before, tuple(pieces), is_detailed)

    def _retyped(self, text, share=0.3):
        if self.chance.random() > share:
            return text
        return text.lower().rstrip(".") if text.endswith(".") else f"{text[0].upper()}{text[1:]}."


def _broad_topics():
    """(the subjects that one means, near ones that it spares, its names)"""
    for row in marks.lines(EXAMPLES / "subject-names.txt"):
        labels, _, names = row.partition(" | ")
        yield *(part.split() for part in labels.split(" / ")), names.split("; ")


def _ended(message):
    return (*message.pieces, Piece(".")) if message.text[-1].isalnum() else message.pieces
