"""A user of a store, as the tests of facts need one."""

import io
import json

from tests.support import eventually
from tiered_memory.conversation import tools
from tiered_memory.conversation.binding import Binding

REMEMBER, SEARCH, FORGET = tools.ALL


def known_in(prompt):
    """The facts that an LLM is shown, by their ids."""
    return {
        fact["id"]: fact["text"] for fact in json.loads(prompt.partition("Known facts: ")[2].splitlines()[0])
    }


def learning(text, instead_of=None):
    """An LLM that learns one fact, perhaps in the place of the known one that has some word."""

    def llm(prompt):
        id = instead_of and next(id for id, known in known_in(prompt).items() if instead_of in known)
        return json.dumps({"facts": [{"text": text, "id": id}]})

    return llm


class User:
    scope = "ana"

    def __init__(self, memory, clock):
        self.memory, self.clock = memory, clock

    def chat(self, session=None, **options):
        return self.memory.conversation(scope=self.scope, session=session, **options)

    def says(self, *turns, **options):
        """On the next day. Each turn is a message, or a message and its answer. Returns the chat."""
        self.clock.advance(days=1)
        chat = self.chat(**options)
        for turn in turns:
            self.clock.advance(minutes=1)
            chat.record(*(turn if isinstance(turn, tuple) else (turn, "Understood.")))
            self.finish_learning()
        return chat

    def finish_learning(self):
        engine = self.memory._engine()
        eventually(lambda: not engine.learning.expected(engine.address(self.scope)))

    def uses(self, tool, **arguments):
        binding = Binding(self.memory, self.scope, None, {})
        return tool.run(binding, binding.conversation(), **arguments)

    def block(self, message, **options):
        return self.memory.context(message, scope=self.scope, **options).text

    def everything(self, **options):
        """All that a block may hold, whatever is asked."""
        words = " ".join(record.text for record in self.stored())
        return self.block(words or "Hello", threshold=-1, budget=5_000, **options)

    def profile(self, **options):
        return self.memory.profile(scope=self.scope, **options)

    def fact(self, word):
        [fact] = [fact for fact in self.profile() if word in fact.text]
        return fact

    def do(self, call, *arguments, **options):
        """A method of the store, in this user's scope and a minute later."""
        self.clock.advance(minutes=1)
        return getattr(self.memory, call)(*arguments, scope=self.scope, **options)

    def stored(self):
        return list(self.memory.records(scope=self.scope))

    def withheld(self):
        return [record.text for record in self.stored() if record.withheld]

    def export(self):
        self.memory.export_jsonl(file := io.StringIO(), scope=self.scope)
        return file.getvalue()
