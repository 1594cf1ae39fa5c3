"""Reading prompts and stores, without knowing how the block is laid out."""

import re

from tiered_memory.recall.prompt import CLOSING, INSTRUCTIONS, OPENING

FACT = "I am allergic to shellfish."
QUESTION = "Am I allergic to shellfish or not?"

_BLOCK = re.compile(rf"(({INSTRUCTIONS}|{OPENING}).*?{CLOSING}\n?)+", re.DOTALL)


def block_in(prompt):
    found = _BLOCK.search(prompt)
    return found[0].rstrip() if found else ""


def stored(store, scope="ana", **filters):
    return [(record.speaker, record.text) for record in store.records(scope=scope, **filters)]


def turn(message, answer="Noted."):
    return [("user", message), ("assistant", answer)]


def know(store, *facts, scope="ana"):
    store.remember(facts or [FACT], scope=scope, tier="semantic")


def know_much(store):
    """Fifteen facts, all relevant to QUESTION and none a repeat."""
    know(store, *(f"I am allergic to shellfish dish number {number}." for number in range(15)))
