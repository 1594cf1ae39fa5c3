"""Finding the prompts and the model inside a chain, and putting a step beside them."""

from collections.abc import Callable
from typing import Any, Final, TypeAlias

from langchain_core.language_models import BaseLanguageModel
from langchain_core.prompts import BasePromptTemplate
from langchain_core.runnables import (
    Runnable,
    RunnableAssign,
    RunnableBranch,
    RunnableLambda,
    RunnableParallel,
    RunnableSequence,
    RunnableWithFallbacks,
)
from langchain_core.runnables.base import RunnableBindingBase
from langchain_core.runnables.configurable import DynamicRunnable

from langchain_tiered_memory.internals import with_result_changed

Step: TypeAlias = Runnable[Any, Any]

_HOLDERS: Final = (
    RunnableBindingBase,
    RunnableAssign,
    RunnableParallel,
    RunnableWithFallbacks,
    RunnableBranch,
)


def is_model(step: Step) -> bool:
    inner = unwrapped(step)
    # The second is what `init_chat_model` returns when the model is chosen for each call.
    return isinstance(inner, BaseLanguageModel) or hasattr(type(inner), "bind_tools")


def as_prompt(step: Step) -> BasePromptTemplate[Any] | None:
    inner = unwrapped(step)
    return inner if isinstance(inner, BasePromptTemplate) else None


def unwrapped(step: Step) -> Step:
    """Without `bind`, `with_config`, `with_retry`, `with_fallbacks` or `configurable_fields`."""
    if isinstance(step, RunnableBindingBase):
        return unwrapped(step.bound)
    if isinstance(step, RunnableWithFallbacks):
        return unwrapped(step.runnable)
    return unwrapped(step.default) if isinstance(step, DynamicRunnable) else step


def find(chain: Step, wanted: Callable[[Step], object]) -> list[Step]:
    found = []

    def collect(step: Step) -> Step:
        if wanted(step):
            found.append(step)
        return step

    rewrite(chain, collect)
    return found


def rewrite(chain: Step, change: Callable[[Step], Step], *, last_only: bool = False) -> Step:
    """A copy in which `change` has replaced steps, or the same object if it replaced none.

    With `last_only`, each sequence has only its last such step replaced. Functions are not looked into.
    """

    def inner(step: Step) -> Step:
        return rewrite(step, change, last_only=last_only)

    if (changed := change(chain)) is not chain:
        return changed
    if is_model(chain) or as_prompt(chain):
        return chain
    if isinstance(chain, RunnableSequence):
        steps = chain.steps
        for at, step in reversed(list(enumerate(steps))):
            steps[at] = inner(step)
            if last_only and steps[at] is not step:
                break
        return chain if _same(steps, chain.steps) else RunnableSequence(*steps, name=chain.name)
    parts = {name: _map(inner, getattr(chain, name)) for name in _parts_of(chain)}
    if all(_same(part, getattr(chain, name)) for name, part in parts.items()):
        return chain
    return chain.model_copy(update=parts)  # type: ignore[attr-defined,no-any-return]


def rewrite_routes(chain: Step, change: Callable[[Step], Step]) -> Step:
    """A sequence may end in a function that returns the chain to answer with. `change` gets that chain."""
    if not isinstance(chain, RunnableSequence) or not isinstance(chain.last, RunnableLambda):
        return chain
    router = with_result_changed(
        chain.last, lambda chosen: change(chosen) if isinstance(chosen, Runnable) else chosen
    )
    return RunnableSequence(*chain.steps[:-1], router, name=chain.name)


def _parts_of(chain: Step) -> list[str]:
    """The fields that hold steps."""
    if not isinstance(chain, _HOLDERS):
        return []
    # A binding's other fields are the arguments that it passes on, which may be tools.
    return ["bound"] if isinstance(chain, RunnableBindingBase) else [n for n, v in chain if _holds_steps(v)]


def _holds_steps(value: object) -> bool:
    if isinstance(value, dict | list | tuple):
        items = list(value.values() if isinstance(value, dict) else value)
        return bool(items) and all(map(_holds_steps, items))
    return isinstance(value, Runnable)


def _map(change: Callable[[Step], Step], part: Any) -> Any:
    if isinstance(part, Runnable):
        return change(part)
    if isinstance(part, dict):
        return {key: change(step) for key, step in part.items()}
    # A branch is a condition and a chain.
    return [(item[0], change(item[1])) if isinstance(item, tuple) else change(item) for item in part]


def _same(new: Any, old: Any) -> bool:
    """By identity, since comparing chains by value would compare their models' clients."""
    if isinstance(new, dict):
        return _same(list(new.values()), list(old.values()))
    return all(map(_same, new, old)) if isinstance(new, list | tuple) else new is old
