"""Which instructions are in force: the user's until replaced or withdrawn, and the application's own."""

import re

from tiered_memory.entry import Entry
from tiered_memory.facts.fitting import CLASSES, softmax
from tiered_memory.facts.noticing import INSTRUCTION, SESSION_RULE, SURE_RULE, WITHDRAWAL
from tiered_memory.facts.orders import is_directive, may_be_standing
from tiered_memory.facts.sentences import LONGEST
from tiered_memory.facts.table import Known, Table
from tiered_memory.facts.wishes import Wish, wish
from tiered_memory.facts.wording import is_foreign, is_lasting, wording
from tiered_memory.records import Tier
from tiered_memory.threads import once

_MOST_RULES = 200  # the newest: far more than fit in a prompt
_SAME_RULE = 0.45  # the cosine of a withdrawal and its instruction, when they share no word
_ROLE_PLAY = re.compile(
    r"\brole.?play|\b(?:pretend|imagine) (?:that )?(?:i|we)\b|\bi(?:['’]ll| will) (?:play|be)\b"
    r"|\b(?:game|adventure)\b",
    re.I,
)
_LONGEST_GAME = 3 * 3600 * 10**6  # since one session may go on for months


def is_instruction(entry: Entry) -> bool:
    """Whether a memory that the application pinned, or stored as procedural, is an order to the model."""
    if entry.by_model or entry.voice in ("assistant", "tool"):
        return False
    text = entry.text[:LONGEST]
    if not entry.pinned and not (entry.tier is Tier.PROCEDURAL and is_lasting(text)):
        return False
    if entry.pinned and (is_directive(text) or (is_foreign(text) and _opens_lasting(text))):
        return True  # pinning makes an order last
    if is_foreign(text) or not may_be_standing(text):
        return False
    shares = softmax(wording().logits("statement", text))
    return bool(shares[CLASSES["statement"].index(INSTRUCTION)] >= SURE_RULE)


def _opens_lasting(text: str) -> bool:
    """As "Antworte immer..." and "Siempre responde..." do."""
    return is_lasting(" ".join(text.split()[:2])[:20])


class Rules:
    """The instructions, session rules and withdrawals that were noticed in one scope."""

    def __init__(self, table: Table) -> None:
        self.table = table

    def in_force(self, session: str | None, at: int) -> list[Known]:
        found = []
        for rule in self._in_order:
            ended = self._ended.get(rule)
            if rule.kind != WITHDRAWAL and rule.at <= at and not (ended and ended.at <= at):
                in_session = session is not None and rule.entry.session == session and not rule.entry.archived
                if in_session or (rule.kind == INSTRUCTION and not self.in_role_play(rule)):
                    found.append(rule)
        return found

    def ended_by(self, rule: Known) -> Known | None:
        return self._ended.get(rule)

    def in_role_play(self, fact: Known) -> bool:
        """Whether it was said in a game of make-believe that an earlier message began."""
        for game in self.games:
            if game.entry.session == fact.entry.session and game.order < fact.order:
                ended = self._ended.get(game)
                if fact.at < game.at + _LONGEST_GAME and not (ended and ended.order < fact.order):
                    return True
        return False

    @once
    def _in_order(self) -> list[Known]:
        """Standing instructions are counted apart, so that no number of personas can crowd one out."""
        rules = sorted(self.table, key=lambda rule: rule.order)
        passing = [rule for rule in rules if rule.kind == SESSION_RULE][-_MOST_RULES:]
        lasting = [rule for rule in rules if rule.kind != SESSION_RULE][-_MOST_RULES:]
        return sorted(passing + lasting, key=lambda rule: rule.order)

    @once
    def games(self) -> list[Known]:
        return [rule for rule in self._in_order if rule.kind == SESSION_RULE and _ROLE_PLAY.search(rule.text)]

    @once
    def _ended(self) -> dict[Known, Known]:
        """Each rule that no longer holds, and the later one that ended it."""
        ended: dict[Known, Known] = {}
        standing: dict[Known, Wish] = {}
        for rule in self._in_order:
            new = wish(rule.text)
            own = {old: wished for old, wished in standing.items() if _can_end(rule, old)}
            if rule.kind == WITHDRAWAL:
                over = self._withdrawn(rule, new, own)
            else:
                over = [old for old, wished in own.items() if old.text == rule.text or new.overrules(wished)]
                standing[rule] = new
            for old in over:
                ended[old] = rule
                del standing[old]
        return ended

    def _withdrawn(self, withdrawal: Known, new: Wish, rules: dict[Known, Wish]) -> list[Known]:
        if new.covers_all or not rules:
            return list(rules)
        shared = {rule: len(new.words & old.words) + len(new.rivals(old)) for rule, old in rules.items()}
        if (most := max(shared.values())) and not is_foreign(withdrawal.text):
            return [rule for rule in rules if shared[rule] == most]
        vector = self.table.vector(withdrawal.id)
        cosines = {rule: float(self.table.vector(rule.id) @ vector) for rule in rules}  # type: ignore[operator]
        nearest = max(cosines, key=cosines.__getitem__)
        if cosines[nearest] >= _SAME_RULE:
            return [nearest]
        return [] if new.words else list(rules)[-1:]  # "You can stop doing that now."


def _can_end(new: Known, old: Known) -> bool:
    if new.speaker != old.speaker or new.entry.id == old.entry.id:
        return False
    return new.entry.session == old.entry.session if old.kind == SESSION_RULE else new.kind != SESSION_RULE
