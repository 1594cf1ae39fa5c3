"""What a conversation can be told, and so what every adapter takes."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Annotated, Any, Final, Literal, Self, TypedDict

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from tiered_memory import arguments
from tiered_memory.arguments import Cosine, Count, NameLike, Scopes, TierLike, Tiers, Zone, ZoneLike
from tiered_memory.conversation.placement import Placement
from tiered_memory.errors import InvalidInputError, TieredMemoryError
from tiered_memory.models.llm import as_llm
from tiered_memory.records import Tier

logger = logging.getLogger(__name__)


class ConversationOptions(TypedDict, total=False):
    budget: int
    """Tokens for the recalled block. 500."""
    history_budget: int
    """Tokens for the recent turns. 3,000."""
    k: int | None
    """The most memories in the block, besides pinned ones. By default the budget decides."""
    threshold: float | None
    """A floor on similarity, in place of the default gate."""
    tier: arguments.TiersLike | None
    """Recall only from these."""
    remember: bool
    """False stores nothing, and keeps the recent turns in RAM."""
    remember_tier: TierLike
    """Where turns go. Episodic."""
    importance: Callable[[str, str], float] | None
    """From a tool's name and result to the observation's importance."""
    llm: Any
    """A LangChain or LlamaIndex model, or a function from prompt to text, to learn facts from each turn."""
    on_error: Literal["raise", "continue"]
    """With "continue", a memory failure is logged and the chat goes on without memory."""
    on_forget: Literal["withhold", "delete", "ignore"]
    """What a user's "forget that" does to what it means. By default that is withheld."""
    shared: arguments.NamesLike
    """Further scopes, which are recalled from and never written."""
    timezone: ZoneLike | None
    """Whose "yesterday", and whose dates. By default the store's."""
    placement: Placement
    """Where the block goes: with the user's message, which keeps the prompt cacheable, or the system's."""


class ConversationConfig(BaseModel):
    """The options, checked and with their defaults."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    budget: Count = 500
    history_budget: Count = 3_000
    k: Count | None = None
    threshold: Cosine | None = None
    tier: Tiers | None = None
    remember: bool = True
    remember_tier: Tier = Tier.EPISODIC
    importance: Callable[[str, str], float] | None = None
    llm: Annotated[Any, AfterValidator(as_llm)] = None
    on_error: Literal["raise", "continue"] = "raise"
    on_forget: Literal["withhold", "delete", "ignore"] = "withhold"
    shared: Scopes = Field(default_factory=list)
    timezone: Zone | None = None
    placement: Placement = "user"

    @classmethod
    def of(cls, options: ConversationOptions) -> "ConversationConfig":
        if unknown := options.keys() - cls.model_fields.keys():
            known = ", ".join(cls.model_fields)
            raise InvalidInputError(f"{min(unknown)} is not an option. They are: {known}")
        return _configs("", options)

    def __deepcopy__(self, memo: object = None) -> Self:
        """It never changes, and the model or function that it was given may not bear copying."""
        return self

    def gave(self, option: str) -> bool:
        """Whether the user chose the option, for adapters whose default is another."""
        return option in self.model_fields_set

    @contextmanager
    def guard(self, action: str) -> Iterator[None]:
        """Applies `on_error`. A failure that is only logged skips the rest of the `with` block."""
        try:
            yield
        except TieredMemoryError as error:
            if self.on_error == "raise":
                raise
            logger.warning("Could not %s, and went on without memory: %s", action, error)


_configs: Final = arguments.Check[ConversationConfig](ConversationConfig)


def adapter_scope(
    fixed: NameLike | None, per_call: NameLike | None = None, session: NameLike | None = None
) -> str:
    """Whose memory an adapter uses. It never guesses, and never falls back to the unscoped memories."""
    own, called = arguments.name.optional("scope", fixed), arguments.name.optional("scope", per_call)
    if own and called and own != called:
        raise InvalidInputError(
            f"This call's scope is {called!r}, but the adapter was made for {own!r}. "
            "To use several scopes, leave scope= out when you make it, and give each call its own."
        )
    if scope := own or called:
        return scope
    if session is not None:
        return f"session:{arguments.name('session', session)}"
    raise InvalidInputError(
        'Whose memory is this? Pass scope="user:alice" to the adapter, or a session. '
        'In LangChain you can instead call with config={"configurable": {"scope": "user:alice"}}.'
    )
