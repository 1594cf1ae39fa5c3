"""What an embedder's cosines look like between unrelated texts: about 0 for MiniLM, above 0.7 for e5."""

from dataclasses import dataclass

from tiered_memory.entry import Vectors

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


@dataclass(frozen=True, slots=True)
class Chance:
    """The mean and standard deviation of the cosine between a question and an unrelated statement."""

    mean: float
    spread: float

    @classmethod
    def between(cls, questions: Vectors, statements: Vectors) -> "Chance":
        cosines = questions @ statements.T
        # The floor keeps rounding errors from looking like meaning when every vector is the same.
        return cls(float(cosines.mean()), max(float(cosines.std()), 0.005))
