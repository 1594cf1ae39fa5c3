"""What the trained network is given and what it gives back. Training reads this too, so the two agree."""

from collections.abc import Sequence
from itertools import accumulate
from pathlib import Path
from typing import Final

import numpy as np

from tiered_memory.entry import Vectors
from tiered_memory.models.encoder import END, START
from tiered_memory.reading.subjects import SUBJECTS

LAYERS_FILE: Final = Path(__file__).with_name("layers.safetensors")
HEADS_FILE: Final = Path(__file__).with_name("requests.safetensors")

READ, COMPARE, CONCERNS = TASKS = range(3)
ROLES: Final = 4 * len(TASKS)
CONTEXT: Final = 40  # tokens of the first text
WINDOW: Final = 120  # and of the second

KINDS: Final = (
    *("none", "fact", "temporary", "instruction", "withdrawal", "session_rule"),
    *("forget", "forget_last", "forget_all", "secret"),
)
PARTS: Final = ("none", "key", "role", "name")
RELATIONS: Final = ("both", "replaces", "repeats")
PURPOSES: Final = ("none", "chat", "me", "past", "follow", "own", "out")


def _columns(*sizes: int) -> list[slice]:
    return [slice(end - size, end) for size, end in zip(sizes, accumulate(sizes), strict=True)]


# A token's scores. Those from SUBJECT on are averaged over a statement, and the last two over a pair.
KIND, OPENS, PART, SUBJECT, LOG_DAYS, NEEDS_QUESTION, RELATION, ABOUT = _columns(
    len(KINDS), 1, len(PARTS), len(SUBJECTS), 1, 1, len(RELATIONS), 1
)
# The scores of a request or a note, which come from the base model's own pass.
PURPOSE, NEEDED, NOTED = _columns(len(PURPOSES), len(SUBJECTS), len(SUBJECTS))


def joined(task: int, first: Sequence[int], second: Sequence[int]) -> tuple[list[int], list[int]]:
    """The tokens of two texts, and the role of each: its task, its side, and whether the other has it."""
    shared = set(first) & set(second)
    sides = (START, *first, END), (*second, END)
    roles = [4 * task + 2 * side + (id in shared) for side, ids in enumerate(sides) for id in ids]
    return [*sides[0], *sides[1]], roles


def with_visible_lines(text: str) -> str:
    """The tokenizer reads a line break as a space. The length stays, so that offsets hold."""
    return text.replace("\n", "¶")


def softmax(scores: Vectors) -> Vectors:
    raised: Vectors = np.exp(scores - scores.max(-1, keepdims=True))
    return raised / raised.sum(-1, keepdims=True)  # type: ignore[no-any-return]


def sigmoid(scores: Vectors) -> Vectors:
    chances: Vectors = np.divide(np.tanh(scores / 2) + 1, 2)
    return chances
