"""What an adapter was made with."""

from collections.abc import Callable, Iterable
from typing import Protocol, runtime_checkable
from uuid import uuid4

from tiered_memory import arguments
from tiered_memory.arguments import NameLike, ZoneLike
from tiered_memory.conversation.conversation import Conversation
from tiered_memory.conversation.options import ConversationConfig, ConversationOptions, adapter_scope
from tiered_memory.errors import InvalidInputError


@runtime_checkable
class Store(Protocol):
    """`TieredMemory`, which imports this package and so cannot be named here."""

    @property
    def conversation(self) -> Callable[..., Conversation]: ...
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
        self.config = ConversationConfig.of(options)
        self._own_session = uuid4().hex

    def conversation(
        self,
        scope: NameLike | None = None,
        session: NameLike | None = None,
        *,
        shared: NameLike | Iterable[NameLike] = (),
        timezone: ZoneLike | None = None,
    ) -> Conversation:
        """For a call that may bring its own. Its shared scopes are read as well as the adapter's."""
        session = self.session if session is None else session
        options = {option: value for option, value in self.config if self.config.gave(option)}
        options["shared"] = [*self.config.shared, *arguments.names("shared", shared)]
        if timezone is not None:
            options["timezone"] = timezone
        return self.store.conversation(
            scope=adapter_scope(self.scope, scope, session),
            session=self._own_session if session is None else session,
            **options,
        )
