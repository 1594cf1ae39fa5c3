"""The laws of facts, under random use by two workers on one server.

1. Said again, in any words or by a model, it is the same fact.
2. Forgotten means gone, with its replies and echoes. All else stays.
3. A correction wins, and still yields to a later change. A chat leaves the application's notes alone.
4. What has ended stays ended, unless it is restored, said again, or what ended it is edited away.
5. An old value never comes alone.
6. What a request took can be restored, until it is deleted.
7. A preview is exactly what goes.

Each rule says how the profile may change, and nothing else in it may. For a longer run, set LAWS_EXAMPLES.
"""

import io
import json
import os
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import partial
from itertools import count
from typing import NamedTuple
from uuid import uuid4

from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule, run_state_machine_as_test

from tests.profile import scripted
from tests.profile.people import FORGET, REMEMBER, User, known_in
from tests.support import Clock, bag_of_words
from tiered_memory import Settings, TieredMemory

# For each slot: a plain statement, a change, a model's note, and the words for its three values.
SLOTS = {
    "town": ("I dwell in {}.", "I relocated to {}.", "Resides in {}.", "Avila Bergen Cork"),
    "firm": ("I toil at {}.", "I switched to {}.", "Employed by {}.", "Dynamo Everest Fulcrum"),
    "beast": ("I keep a {}.", "I adopted a {}.", "Owns a {}.", "gecko heron iguana"),
    "layout": ("Always use {}.", "From today use {}.", "Prefers {}.", "bullets tables headings"),
}
SUBJECTS = {"town": "place", "firm": "job", "beast": "pets"}
UNSURE = 0.3
COMPARED = 3  # a new fact is compared with only so many
SESSIONS = "one", "two"


class Wording(NamedTuple):
    text: str
    slot: str
    value: str
    word: str  # that gives it away
    replaces: float


def wording(template, slot, value, word, replaces):
    text, replaces = template.format(word), 0 if slot == "beast" else replaces
    if slot == "layout":
        scripted.line(text, "instruction", slot, word, value=value, replaces=(replaces := 1))
    else:
        scripted.fact(text, SUBJECTS[slot], word, slot=slot, value=value, replaces=replaces)
    return Wording(text, slot, value, word, replaces)


SAID, NOTES, REQUESTS = [], {}, {}
for slot, (plain, change, note, values) in SLOTS.items():
    REQUESTS[slot] = scripted.request(f"Please forget my {slot}.", f"my {slot}", slot)
    for value in values.split():
        NOTES[value] = wording(note, slot, value, value, UNSURE)
        SAID += [
            wording(plain, slot, value, value, UNSURE),
            wording(change, slot, value, value, 1),
            wording("It is {} for me.", slot, value, f"{value[::-1]}x".upper(), UNSURE),  # shares no word
        ]
ON_FILE = wording("The address on file is {}.", "town", "Zagreb", "Zagreb", 1)
WORDINGS = [*SAID, *NOTES.values(), ON_FILE]
THAT = scripted.line("Scratch that from memory.", "forget_last")
EVERYTHING = scripted.line("Wipe all you know.", "forget_all")

picks = st.integers(0, 999)
slots, sessions = st.sampled_from(list(SLOTS)), st.sampled_from(SESSIONS)
modes = st.sampled_from(["withhold", "withhold", "delete", "ignore"])
# Mostly of one slot, so that its values meet often.
wordings = st.sampled_from([*SAID, *(each for each in SAID * 2 if each.slot == "town")])
messages = st.lists(wordings, min_size=1, max_size=2, unique_by=lambda each: each.slot)


def stated(*texts):
    return [each for each in WORDINGS if any(each.text in text for text in texts)]


def rivals(said):
    """The values that it may end."""
    return {each.value for each in SAID if each.slot == said.slot and said.replaces} - {said.value}


def pick(things, number):
    things = list(things)
    return things[number % len(things)] if things else None


@dataclass
class Held:
    ids: set[str]
    until: datetime | None
    values: set[str]  # that left the profile, and that nothing has touched since


class Machine(RuleBasedStateMachine):
    def __init__(self, url):
        super().__init__()
        self.url, self.namespace, self.clock, self.numbers = url, uuid4().hex, Clock(), count()
        self.began, self.events = self.clock.now, []
        self.workers = [self.worker(), self.worker()]
        self.known, self.records = {}, {}  # as they were after the last step
        self.turns = {}  # by a message's id: its session, its own id, and its reply's id
        self.holds: list[Held] = []
        self.ended, self.doubted = set(), set()  # values, and pairs of an old one and a new one
        self.wrong, self.hidden, self.gone = set(), set(), set()  # words

    def worker(self):
        memory = TieredMemory(
            self.url,
            namespace=self.namespace,
            headers={"X-Worker": uuid4().hex},  # so that it shares no cache with the other
            verify=False,
            embedder=bag_of_words,
            reader=scripted.ScriptedReader(),
            token_counter=lambda text: len(text.split()),
            clock=self.clock,
            settings=Settings(consolidation_interval=None),
            on_event=self.events.append,
        )
        return User(memory, self.clock)

    def teardown(self):
        for worker in self.workers:
            worker.memory.close()

    @property
    def user(self):
        return self.workers[0]

    @property
    def memory(self):
        return self.user.memory

    @property
    def own(self):
        """The facts that came from chats."""
        return {value: facts for value, facts in self.known.items() if value != ON_FILE.value}

    def fact(self, number):
        return pick((fact for facts in self.own.values() for fact in facts), number)

    def message(self, number):
        return pick((self.records[id] for id in self.turns if id in self.records), number)

    def settle(self, *, gains=(), loses=(), may_gain=(), may_lose=()):
        """The profile has changed in these values, and in no others. The other worker then takes over."""
        self.workers.reverse()
        known = {}
        for fact in self.user.profile():
            known.setdefault(stated(fact.text)[0].value, []).append(fact)
        assert known.keys() >= (self.known.keys() - {*loses, *may_lose}) | set(gains)
        assert known.keys() <= (self.known.keys() | {*gains, *may_gain}) - set(loses)
        for value in known.keys() & self.known.keys() - {*may_gain, *may_lose}:
            assert {fact.id for fact in known[value]} == {fact.id for fact in self.known[value]}
        records = {record.id: record for record in self.user.stored()}
        for event in self.events:
            if event.kind == "forget":  # with all that was withheld cut out of it, a memory is shown again
                self.rewritten(*(id for id in event.ids if id in records and not records[id].withheld))
            if event.kind == "withhold":
                until = self.clock.now + timedelta(days=30)
                self.holds.append(Held(set(event.ids), until, self.known.keys() - known.keys()))
        self.events.clear()
        for hold in self.holds:
            hold.ids &= records.keys()
        self.known, self.records = known, records
        self.ended -= known.keys() & set(may_gain)
        self.doubted = {pair for pair in self.doubted if known.keys() >= set(pair)}
        self.clock.advance(minutes=1)

    def touch(self, values):
        for hold in self.holds:
            hold.values -= set(values)

    def release(self, said):
        """Its words may be shown again."""
        for words in self.wrong, self.hidden, self.gone:
            words -= {each.word for each in said}
        self.touch(value for each in said for value in (each.value, *rivals(each)))

    def rewritten(self, *ids):
        """Whoever writes a memory again owns it, so it is no longer withheld."""
        for hold in self.holds:
            hold.ids -= set(ids)

    def told(self, said, also_ends=()):
        values, before, ends, may_end = {each.value for each in said}, self.known, set(also_ends), set()
        self.doubted = {pair for pair in self.doubted if pair[0] not in values}
        held = self.statements(id for hold in self.holds for id in hold.ids)
        for each in said:
            near = [
                fact for facts in before.values() for fact in facts if stated(fact.text)[0].slot == each.slot
            ]
            if len(near) + sum(other.slot == each.slot for other in held) > COMPARED:
                may_end |= rivals(each) | {each.value}
            elif each.replaces == 1:
                ends |= rivals(each)
            elif each.replaces:
                self.doubted |= {(stated(old.text)[0].value, each.value) for old in near}
        self.doubted -= {(value, value) for value in values}
        self.release(said)
        self.ended = (self.ended | ends) - values
        self.settle(gains=values, loses=ends, may_lose=may_end)
        assert all(len(self.known[value]) == 1 for value in values - before.keys())

    def statements(self, ids):
        """In these memories, without the replies."""
        return stated(*(self.records[id].text for id in ids if id in self.records))

    def reply(self):
        return f"Answer{next(self.numbers)}."

    def record(self, text, reply, session, id=None, **options):
        id = id or f"turn{next(self.numbers)}"
        if len(written := self.user.chat(session, **options).record(text, reply, id=id)) == 2:
            self.turns[written[0].id] = session, id, written[1].id

    def import_chat(self, text, at):
        turn = {"user": text, "assistant": self.reply()}
        chat = [{"role": role, "content": said, "timestamp": at.isoformat()} for role, said in turn.items()]
        file = io.BytesIO(json.dumps(chat).encode())
        assert self.memory.import_file(file, scope=self.user.scope, session=uuid4().hex) == 2

    @initialize(first=messages, second=messages, on_file=st.booleans())
    def begin(self, first, second, on_file):
        self.corrected = set()
        if on_file:
            self.memory.remember(ON_FILE.text, scope=self.user.scope)
            self.settle(gains=[ON_FILE.value])
        self.chat(first, SESSIONS[0], "")
        self.chat(second, SESSIONS[1], " Any tips?")

    # The ways in

    @rule(said=messages, session=sessions, more=st.sampled_from(["", " Any tips?"]))
    def chat(self, said, session, more):
        self.record(" ".join(each.text for each in said) + more, self.reply(), session)
        self.told(said)

    @rule(said=messages, session=sessions, imported=st.booleans())
    def store_a_turn(self, said, session, imported):
        text = " ".join(each.text for each in said)
        if imported:
            self.import_chat(text, self.clock.now)
        else:
            turn = [{"text": text, "speaker": "user"}, {"text": self.reply(), "speaker": "assistant"}]
            self.memory.remember(turn, scope=self.user.scope, session=session, tier="episodic")
        self.told(said)

    @rule(number=picks)
    def import_an_old_chat(self, number):
        """In words that are still stored, so that it is plainly the same fact."""
        shown = [id for id in self.turns if id in self.records and not self.records[id].withheld]
        if said := pick(self.statements(shown), number):
            self.import_chat(said.text, self.began - timedelta(days=1))
            self.touch([said.value])
            self.settle(may_gain={said.value} - self.ended)

    @rule(said=wordings.filter(lambda each: each.slot != "layout"), session=sessions, decides=st.booleans())
    def chat_with_an_llm(self, said, session, decides):
        """One that `decides` names an earlier value as replaced, even if it is the application's."""

        def llm(prompt):
            old = [(id, stated(text)[0]) for id, text in known_in(prompt).items() if decides]
            id, old = next(
                ((id, o) for id, o in old if o.slot == said.slot and o.value != said.value), (None, None)
            )
            ends.extend({old.value} - {ON_FILE.value} if old and len(self.known[old.value]) == 1 else ())
            return json.dumps(
                [{"text": NOTES[said.value].text, "id": id if ends or old == ON_FILE else None}]
            )

        ends = []
        self.record(said.text, self.reply(), session, llm=llm)
        self.user.finish_learning()
        self.release([NOTES[said.value]])
        self.rewritten(
            *(r.id for r in self.user.stored() if r.text == NOTES[said.value].text and not r.withheld)
        )
        self.told([said], ends)

    @rule(note=st.sampled_from([each for each in NOTES.values() if each.slot != "layout"]), pin=st.booleans())
    def save_with_the_tool(self, note, pin):
        assert self.user.uses(REMEMBER, text=note.text, pin=pin).startswith("Remembered")
        self.rewritten(*self.events[-1].ids)
        self.told([note])

    @rule(number=picks, session=sessions)
    def echo(self, number, session):
        if (fact := self.fact(number)) and fact.kind == "fact":
            self.record("What next?", f"Think of {stated(fact.text)[0].word}. {self.reply()}", session)
            self.settle()

    @rule(number=picks, said=st.none() | wordings)
    def edit(self, number, said):
        """The old words were never said, so what they ended may hold again."""
        if not (old := self.message(number)) or (said and said.text == old.text):
            return
        session, id, reply = self.turns[old.id]
        self.record(said.text if said else f"Hello{next(self.numbers)}.", self.reply(), session, id)
        self.rewritten(old.id, reply)
        both = [*stated(old.text), *filter(None, [said])]
        values = {value for each in both for value in (each.value, *rivals(each))}
        self.release([each for each in WORDINGS if each.value in values])
        self.doubted = {pair for pair in self.doubted if values.isdisjoint(pair)}
        self.settle(may_gain=values, may_lose=values)

    @rule(said=wordings, session=sessions)
    def change_and_edit_it_away(self, said, session):
        if not any(hold.ids for hold in self.holds):
            for text in said.text, "Hello again.":
                self.record(text, self.reply(), session, f"edited{self.clock.now}")
            self.settle()

    # Changing a fact

    @rule(number=picks, new=picks)
    def correct(self, number, new):
        if not (fact := self.fact(number)):
            return
        old, everything = stated(fact.text)[0], self.user.export()
        unused = [
            v
            for v in SLOTS[old.slot][3].split()
            if not any(e.word in everything for e in SAID if e.value == v)
        ]
        if (note := NOTES.get(pick(unused, new))) and len(self.known[old.value]) == 1:
            self.memory.update(fact.id, scope=self.user.scope, text=note.text)
            self.release([note])
            self.rewritten(fact.id)
            self.wrong |= {each.word for each in self.statements(fact.mentions) if each.value == old.value}
            self.ended = (self.ended | {old.value}) - {note.value}
            self.corrected |= {old.value, note.value}
            self.settle(gains=[note.value], loses=[old.value])
            assert [each.id for each in self.known[note.value]] == [fact.id]

    @rule(number=picks, pinned=st.none() | st.booleans())
    def promote_or_pin(self, number, pinned):
        if fact := self.fact(number):
            change = self.memory.promote if pinned is None else partial(self.memory.update, pinned=pinned)
            if not change(fact.id, scope=self.user.scope).withheld:
                self.rewritten(fact.id)
            self.settle()
            [now] = [each for each in self.known[stated(fact.text)[0].value] if each.id == fact.id]
            assert now.pinned == (fact.pinned if pinned is None else pinned)

    @rule(number=picks, pinned=st.booleans())
    def pin_a_message(self, number, pinned):
        if (message := self.message(number)) and stated(message.text):
            self.memory.update(message.id, scope=self.user.scope, pinned=pinned)
            self.settle()

    # Forgetting

    def delete(self, preview, delete, spared=None):
        """Does it, as the preview said. Returns the ids that were taken."""
        before = {json.loads(line)["id"]: line for line in self.user.export().splitlines()}
        ids = [record.id for record in preview(spare=())]
        if spare := [pick(ids, spared)] if ids and spared is not None else []:
            ids, everything = [record.id for record in preview(spare=spare)], ids
            assert set(ids) <= set(everything) - set(spare)
        delete(spare=spare)
        after = {json.loads(line)["id"]: line for line in self.user.export().splitlines()}
        assert {id for id in before if before[id] != after.get(id)} == set(ids)
        return ids

    def forget(self, id, spared=None):
        calls = self.memory.preview_forget, self.memory.forget
        return self.delete(*(partial(call, id, scope=self.user.scope) for call in calls), spared)

    def assert_only_these_went(self, ids, values):
        """A memory goes for its own words, for its message's, or for those that a model wrote over."""
        words = {each.word for each in WORDINGS if each.value in values}
        for record in map(self.records.get, ids):
            is_turn = (
                record.speaker == "user" and record.text not in REQUESTS.values()
            ) or record.text.startswith("Think of")
            is_reply = any(reply == record.id and id in ids for id, (*_, reply) in self.turns.items())
            assert is_reply or not is_turn or any(word in record.text for word in words), record.text
        for id, (*_, reply) in self.turns.items():
            if reply in self.records and self.records[reply].text.startswith("Answer"):
                assert (reply in ids) == (id in ids) or id not in self.records

    @rule(number=picks)
    def forget_a_fact(self, number):
        if not (fact := self.fact(number)):
            return
        said = stated(fact.text)[0]
        words = {each.word for each in self.statements(fact.mentions) if each.value == said.value}
        self.assert_only_these_went(self.forget(fact.id), {said.value, *self.corrected})
        self.hidden |= words
        self.gone.add(said.word)
        self.touch([said.value, *self.corrected])
        self.settle(may_lose=[said.value])
        assert fact.id not in [each.id for each in self.known.get(said.value, ())]

    @rule(number=picks, by_tool=st.booleans())
    def forget_a_message(self, number, by_tool):
        """The model's tool also takes the message's facts, wherever else they were told."""
        if not (message := self.message(number)):
            return
        values = {each.value for each in stated(message.text)}
        values |= self.corrected if values & self.corrected else set()
        if by_tool:
            assert self.user.uses(FORGET, id=message.id) == "Forgotten."
        else:
            self.forget(message.id)
        told_in = {
            v: {id for fact in self.known[v] for id in fact.mentions} for v in values & self.known.keys()
        }
        kept = {v for v, ids in told_in.items() if ids & self.turns.keys() - {message.id} and not by_tool}
        self.touch(values)
        self.settle(loses=[v for v, ids in told_in.items() if ids == {message.id}], may_lose=values - kept)
        assert not self.records.keys() & {message.id, self.turns[message.id][2]}

    @rule(slot=slots, spared=st.none() | picks)
    def forget_a_topic(self, slot, spared):
        about = partial(self.memory.forget_about, f"my {slot}", scope=self.user.scope, origin="chat")
        ids = self.delete(partial(about, dry_run=True), about, spared)
        values = set(SLOTS[slot][3].split())
        self.touch(values)
        if spared is None:
            self.assert_only_these_went(ids, values)
            self.gone |= {each.word for each in self.statements(self.records) if each.value in values}
            self.settle(loses=values)
        else:
            self.wrong, self.doubted = set(), set()  # what is spared may be an echo, or the older value
            self.settle(may_lose=values)

    def ask_to_forget(self, text, session, mode, values, *, sure=True):
        words = {each.word for each in self.statements(self.records) if each.value in values}
        sent = json.dumps(self.user.chat(session, on_forget=mode).messages(text))
        self.record(text, self.reply(), session, on_forget=mode)
        if mode == "ignore":
            assert "nothing was forgotten" in sent
            return self.settle()
        if mode == "delete":
            self.touch(values)
        if not sure:
            return self.settle(may_lose=values)
        assert not any(word in sent for word in words)
        assert "now forgotten" in sent or not words
        (self.gone if mode == "delete" else self.hidden).update(words)
        self.settle(loses=values)
        assert text not in [record.text for record in self.records.values() if not record.withheld]

    @rule(slot=slots, session=sessions, mode=modes)
    def ask_to_forget_a_topic(self, slot, session, mode):
        self.ask_to_forget(REQUESTS[slot], session, mode, set(SLOTS[slot][3].split()))

    @rule(session=sessions, mode=modes)
    def ask_to_forget_everything(self, session, mode):
        self.ask_to_forget(EVERYTHING, session, mode, set(NOTES))

    @rule(said=messages, session=sessions, mode=modes)
    def ask_to_forget_that(self, said, session, mode):
        self.chat(said, session, "")
        values = {each.value for each in said}
        self.touch(self.corrected)
        self.ask_to_forget(THAT, session, mode, values, sure=False)
        words = {each.word for each in said} if mode != "ignore" else set()
        (self.gone if mode == "delete" else self.hidden).update(words)

    @rule(number=picks)
    def withhold_a_fact(self, number):
        if fact := self.fact(number):
            self.memory.update(fact.id, scope=self.user.scope, withheld=True)
            self.hidden.add((said := stated(fact.text)[0]).word)
            self.settle(may_lose=[said.value])
            self.holds[-1].until = None

    @rule(number=picks, part=picks)
    def restore(self, number, part):
        if not (hold := pick((hold for hold in self.holds if hold.ids), number)):
            return
        id = pick((id for id in self.records if id in hold.ids), part)
        if any(id == fact.id for facts in self.known.values() for fact in facts):
            return  # that would name the fact, which holds
        self.memory.update(id, scope=self.user.scope, withheld=False)
        lifted = [each for each in self.holds if id in each.ids]
        self.holds = [each for each in self.holds if id not in each.ids]
        said = self.statements(set().union(*(each.ids for each in lifted)))
        is_clear = all(
            each.ids.isdisjoint(hold.ids) for each in self.holds + [e for e in lifted if e is not hold]
        )
        self.hidden = set()
        self.settle(
            gains=hold.values if is_clear else (), may_gain={each.value for each in said} - self.ended
        )

    @rule(session=sessions)
    def clear_a_session(self, session):
        ids = {id for id, record in self.records.items() if record.session == session}
        self.memory.clear(scope=self.user.scope, session=session)
        self.wrong -= {each.word for each in self.statements(ids)}  # a filter takes no echoes
        self.touch(values := {each.value for each in self.statements(ids)})
        self.doubted = {pair for pair in self.doubted if values.isdisjoint(pair)}
        told_in = {value: {id for f in facts for id in f.mentions} for value, facts in self.known.items()}
        self.settle(
            loses=[value for value in told_in if told_in[value] <= ids],
            may_lose=[value for value in values if len(self.known.get(value, ())) > 1],
        )

    # Time, and moving the store

    @rule(days=st.sampled_from([1, 16, 31]), consolidate=st.booleans())
    def wait(self, days, consolidate):
        self.clock.advance(days=days)
        if consolidate:
            self.memory.consolidate()
        before = set(self.records)
        self.settle()
        self.touch(value for hold in self.holds if self.is_over(hold) for value in hold.values)
        assert before - self.records.keys() <= self.overdue

    def is_over(self, hold):
        return hold.until is not None and hold.until <= self.clock.now

    @rule()
    def restart(self):
        self.memory.close()
        self.workers[0] = self.worker()
        self.settle()

    @rule()
    def export_and_import(self):
        export, self.namespace = self.user.export(), uuid4().hex
        self.teardown()
        self.workers, before = [self.worker(), self.worker()], self.known
        self.memory.import_jsonl(io.StringIO(export))
        self.settle()
        assert (self.known, self.user.export()) == (before, export)

    # What always holds

    @invariant()
    def what_is_withheld_is_what_was_taken_and_is_deleted_in_time(self):
        held = set().union(*(hold.ids for hold in self.holds))
        assert not [record for id, record in self.records.items() if record.withheld != (id in held)]
        assert held == set().union(*(hold.ids for hold in self.holds if not self.is_over(hold)))
        self.overdue = set().union(*(hold.ids for hold in self.holds if hold.until))

    @invariant()
    def nothing_is_shown_that_may_not_be(self):
        everything = partial(
            self.user.block, " ".join(each.word for each in WORDINGS), threshold=-1, budget=5000
        )
        block, past = everything(), everything(as_of=self.began + (self.clock.now - self.began) / 2)
        profile = str([(fact.text, fact.replaces) for facts in self.known.values() for fact in facts])
        history = str([self.user.chat(session).history() for session in SESSIONS])
        assert self.ended.isdisjoint(self.known)
        assert not [each for each in stated(block) if each.value in self.ended]
        assert not [word for word in self.wrong if word in block]
        assert not [word for word in self.hidden | self.gone if word in block + past + profile + history]
        if self.gone:
            export = self.user.export().lower()
            assert not [word for word in self.gone if word.lower() in export]

    @invariant()
    def an_old_value_never_comes_alone(self):
        for old, new in sorted(self.doubted)[:2]:
            for budget in 18, 60:
                shown = {
                    each.value for each in stated(self.user.block(self.known[old][0].text, budget=budget))
                }
                later = {new, *(last for first, last in self.doubted if first in (old, new))}
                assert old not in shown or shown & later


def test_the_laws_hold(server):
    examples = int(os.environ.get("LAWS_EXAMPLES", 6))
    options = settings(max_examples=examples, stateful_step_count=30, phases=[Phase.generate])
    run_state_machine_as_test(lambda: Machine(server.url), settings=options)
