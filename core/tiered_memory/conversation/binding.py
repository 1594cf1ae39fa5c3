"""What an adapter was made with."""

from collections.abc import Callable
from typing import Any, Protocol, runtime_checkable
from uuid import uuid4

from tiered_memory import arguments
from tiered_memory.arguments import NameLike
from tiered_memory.conversation.conversation import Conversation
from tiered_memory.conversation.options import ConversationConfig, ConversationOptions, adapter_scope
from tiered_memory.errors import InvalidInputError


@runtime_checkable
class Store(Protocol):
    """`TieredMemory`, which imports this package and so cannot be named here."""

    @property
    def conversation(self) -> Callable[..., Conversation]: ...
    @property
    def remember(self) -> Callable[..., Any]: ...
    @property
    def forget(self) -> Callable[..., int]: ...
    def count_tokens(self, text: str) -> int: ...


class Binding:
    """Checks an adapter's arguments when it is made, and finds the conversation for each of its calls."""

    def __init__(
        self, store: Store, scope: NameLike | None, session: NameLike | None, options: ConversationOptions
    ) -> None:
        if not isinstance(store, Store):
            raise InvalidInputError(
                f'store must be a TieredMemory, such as TieredMemory("./memory"), not {type(store).__name__}'
            )
        self.store = store
        self.scope = arguments.name.optional("scope", scope)
        self.session = arguments.name.optional("session", session)
        self.choices = ConversationConfig.of(options)
        self._own_session = uuid4().hex

    def conversation(self, scope: NameLike | None = None, session: NameLike | None = None) -> Conversation:
        """For a call that may bring a scope and a session of its own."""
        session = self.session if session is None else session
        return self.store.conversation(
            scope=adapter_scope(self.scope, scope, session),
            session=self._own_session if session is None else session,
            **{option: value for option, value in self.choices if self.choices.gave(option)},
        )
