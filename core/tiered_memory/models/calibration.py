"""What an embedder's cosines look like between unrelated texts: about 0 for MiniLM, above 0.7 for e5."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from tiered_memory.entry import Vectors

Embed: TypeAlias = Callable[[list[str]], Vectors]

# No question here has anything to do with any statement.
QUESTIONS = (
    "How do magnets work?",
    "Who composed that famous opera?",
    "Translate this paragraph into Latin.",
    "Which planet has the most moons?",
    "Can you fix a segmentation fault?",
    "Where were Viking ships built?",
    "What makes inflation rise?",
    "Define photosynthesis briefly.",
)
STATEMENTS = (
    "My sister teaches at a primary school.",
    "I never drink coffee after lunch.",
    "Their dog sleeps under our kitchen table.",
    "Priya ran her first marathon last spring.",
    "We prefer quiet hotels near beaches.",
    "Invoices go out every second Friday.",
    "He broke his wrist while skating.",
    "User dislikes horror films.",
    "Congratulations, your wedding photos look wonderful!",
    "Parking downtown was awful yesterday.",
    "Omar keeps bees on an allotment.",
    "I usually wear wool socks in winter.",
    "She has been feeling anxious about exams.",
    "Our landlord finally repainted both bedrooms.",
    "Grandma taught me knitting when I was little.",
    "Team meetings start at nine.",
    "Tomas plays goalkeeper on Sundays.",
    "I am trying to eat less sugar.",
    "Dentist appointment moved to next week.",
    "They adopted twins two years ago.",
    "Please keep replies short and friendly.",
    "Hannah sold her old bicycle.",
    "I get carsick on long journeys.",
    "Birthday parties exhaust him.",
)
# Each is about the statement in the same place, and shares words with it.
ECHOES = (
    "Her sister teaches children at school.",
    "I drink no coffee after lunch.",
    "The dog sleeps in the kitchen.",
    "Priya ran a marathon in spring.",
)
# Pairs of unrelated sentences, which an English-only model takes for alike because they share a script.
OTHER_SCRIPTS = (
    *("Как работают магниты?", "Моя сестра преподаёт в начальной школе."),
    *("哪颗行星的卫星最多？", "我午饭后从来不喝咖啡。"),
    *("ما الذي يسبب التضخم؟", "كلبهم ينام تحت طاولة المطبخ."),
)


@dataclass(frozen=True, slots=True)
class Chance:
    """The mean and standard deviation of the cosine between a question and an unrelated statement."""

    mean: float
    spread: float
    blind: bool = False  # the embedder cannot tell related texts from unrelated ones, so words must


@dataclass(frozen=True, slots=True)
class Calibration:
    latin: Chance
    other_scripts: Chance

    @classmethod
    def measure(cls, as_queries: Embed, as_documents: Embed) -> "Calibration":
        statements, echoes, foreign = np.split(
            as_documents([*STATEMENTS, *ECHOES, *OTHER_SCRIPTS]), [len(STATEMENTS), -len(OTHER_SCRIPTS)]
        )
        unrelated = as_queries(list(QUESTIONS)) @ statements.T
        mean, spread = float(unrelated.mean()), float(unrelated.std())
        if (
            np.vecdot(echoes, statements[: len(ECHOES)]).mean() <= mean + 1.5 * spread + 0.001
        ):  # a test's fake
            blind = Chance(0.0, max(spread, 0.1), blind=True)
            return cls(blind, blind)
        latin = Chance(mean, max(spread, (1 - mean) / 25))
        foreign_mean = float(np.vecdot(foreign[0::2], foreign[1::2]).mean())
        if foreign_mean < mean + 4 * latin.spread:
            return cls(latin, latin)
        return cls(latin, Chance(min(foreign_mean, 1 - latin.spread), 5 * latin.spread, blind=True))
