"""What a fact can be about: a narrow subject, which recall uses, within a plain topic, which people see."""

from collections.abc import Mapping
from typing import Final

TOPICS: Final = {
    "identity": ("name", "age", "origin", "language", "religion", "values", "character"),
    "health": ("allergy", "condition", "medicine", "mind", "disability", "pregnancy", "body"),
    "food": ("diet", "taste", "kitchen", "drink"),
    "home": ("place", "house", "garden"),
    "people": ("partner", "children", "relatives", "friends", "intimate"),
    "pets": ("pets",),
    "work": ("job", "team", "business", "project"),
    "learning": ("study", "skill"),
    "money": ("money", "shopping", "legal"),
    "travel": ("transport", "travel"),
    "technology": ("device", "software"),
    "interests": ("fitness", "sport", "hobby", "music", "screen", "books", "games", "clothes"),
    "plans": ("schedule", "event", "goal"),
    "other": ("style", "other"),
}
TOPIC_OF: Final = {subject: topic for topic, subjects in TOPICS.items() for subject in subjects}
SUBJECTS: Final = tuple(TOPIC_OF)
# These go only to a request that needs them.
PRIVATE: Final = frozenset({*TOPICS["health"], "intimate", "money", "legal"})
# To miss one of these can do harm, so they need the least to be shown, and the most to be ended.
VITAL: Final = frozenset({"allergy", "medicine", "condition", "pregnancy"})
# Of these, a person has only one or two. Statements on any other subject seldom end each other.
FEW: Final = frozenset(
    {*TOPICS["work"], *TOPICS["home"], *TOPICS["technology"], "name", "age", "origin", "religion", "body"}
    | {"diet", "drink", "partner", "study", "money", "transport", "schedule", "style"}
)


def likeliest(chances: Mapping[str, float]) -> tuple[tuple[str, float], ...]:
    """The two that are worth storing."""
    best = sorted(chances, key=chances.__getitem__, reverse=True)[:2]
    return tuple((subject, round(chances[subject], 2)) for subject in best if chances[subject] >= 0.05)
