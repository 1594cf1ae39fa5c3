"""Where the block goes."""

import re

import pytest

from tests.adapters import bots
from tests.adapters.checks import FACT, QUESTION, block_in, know, stored, turn

ADD_THE_MESSAGE = [bots.classic_chat_chain, bots.context_engine, bots.condensing_engine]
CAN_MERGE = [bots.plain_sdk, bots.chain_without_slots, bots.checkpointed_agent]


@pytest.mark.parametrize("make", bots.CHATS)
def test_the_block_comes_last_with_one_system_message_and_alternating_roles(make, store, script):
    know(store)
    bot = make(store, script, scope="ana")
    for _ in range(2):
        bot.ask(QUESTION)
        assert re.fullmatch("s(ua)*u", script.sides)
        holds = [FACT in text for _, text in script.prompts[-1]]
        assert (holds.index(True) - len(holds), sum(holds)) == (-3 if make in ADD_THE_MESSAGE else -1, 1)
    assert stored(store, tier="episodic") == turn(QUESTION) * 2


@pytest.mark.parametrize("make", [*bots.CHATS, bots.agent_workflow])
def test_the_block_can_go_in_a_system_message(make, store, script):
    know(store)
    make(store, script, scope="ana", placement="system").ask(QUESTION)
    assert script.sides == ("su" if make in CAN_MERGE else "ssu")
    assert FACT in block_in(script.prompts[-1][-2][1])
