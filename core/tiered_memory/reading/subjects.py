"""What a fact can be about: a narrow subject, which recall uses, within a plain topic, which people see."""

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
