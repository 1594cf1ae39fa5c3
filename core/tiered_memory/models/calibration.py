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
    """The mean and standard deviation of the product of a question and an unrelated statement."""

    mean: float
    spread: float
    blind: bool = False  # the embedder cannot tell related texts from unrelated ones, so words must


@dataclass(frozen=True, slots=True)
class Calibration:
    baseline: float  # the cosine of unrelated texts
    spread: float  # and its standard deviation
    drift: Vectors  # the part of a question's vector that says only that it is a question
    common: Vectors  # and a part of what all statements share, which some questions resemble
    latin: Chance  # with both of those taken out
    other_scripts: Chance

    def chance(self, aim: Vectors, *, is_latin: bool) -> Chance:
        """For one question, whose vector less the drift is `aim`."""
        usual = self.latin if is_latin else self.other_scripts
        return Chance(usual.mean + float(aim.dot(self.common)), usual.spread, usual.blind)

    @classmethod
    def measure(cls, as_queries: Embed, as_documents: Embed) -> "Calibration":
        questions = as_queries(list(QUESTIONS))
        statements, echoes, foreign = np.split(
            as_documents([*STATEMENTS, *ECHOES, *OTHER_SCRIPTS]), [len(STATEMENTS), -len(OTHER_SCRIPTS)]
        )
        cosines = questions @ statements.T
        baseline, spread = float(cosines.mean()), float(cosines.std())
        if np.vecdot(echoes, statements[: len(ECHOES)]).mean() <= baseline + 1.5 * spread + 0.001:
            fake = Chance(0.0, max(spread, 0.1), blind=True)
            return cls(0.0, fake.spread, np.zeros_like(questions[0]), np.zeros_like(questions[0]), fake, fake)
        # The more alike a model finds all texts, the more some statements resemble every question.
        share = np.float32(np.clip(1.4 * baseline, 0, 1))
        drift, common = questions.mean(0) * share, statements.mean(0) * (0.3 * share)
        unrelated = (questions - drift) @ (statements - common).T
        latin = Chance(float(unrelated.mean()), max(float(unrelated.std()), (1 - baseline) / 25))
        pairs = foreign[0::2], foreign[1::2]
        if np.vecdot(*pairs).mean() < baseline + 4 * max(spread, latin.spread):
            return cls(baseline, spread, drift, common, latin, latin)
        unread = Chance(
            float(np.vecdot(pairs[0] - drift, pairs[1] - common).mean()), 5 * latin.spread, blind=True
        )
        return cls(baseline, spread, drift, common, latin, unread)
