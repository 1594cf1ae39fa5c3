"""Ana's chats, and a reader that knows what her sentences mean."""

from tiered_memory.entry import Statement
from tiered_memory.reading.reader import Comparison, Needs

# Each sentence's subject, the word that carries it, and the days that it lasts.
FACTS = {
    "I live in Leeds.": ("place", "Leeds", None),
    "We just moved to Bristol.": ("place", "Bristol", None),
    "I'm vegetarian.": ("diet", "vegetarian", None),
    "I don't eat meat.": ("diet", "meat", None),
    "I'm allergic to peanuts.": ("allergy", "peanuts", None),
    "I've sprained my ankle.": ("condition", "ankle", 42),
    "My daughter Isla is six.": ("children", "Isla", None),
    "My dog is called Rex.": ("pets", "Rex", None),
    "I take sertraline.": ("medicine", "sertraline", None),
    "I swapped sertraline for lithium.": ("medicine", "lithium", None),
}
INSTRUCTIONS = ["From now on, give me measurements in metric.", "Always answer in French."]
REQUESTS = {"Please forget my medication.": "my medication"}
CHANGES = [("Leeds", "Bristol"), ("sertraline", "lithium")]
REPEATS = [("vegetarian", "meat"), ("late payer", "pays late")]
TOPICS = {"my medication": ("sertraline", "lithium")}

CHATS = [
    ("I live in Leeds. Is a railcard worth it?", "Yes, after a few trips."),
    ("From now on, give me measurements in metric.", "Will do: grams, litres and degrees Celsius."),
    ("I'm vegetarian. Is parmesan made with rennet?", "Traditionally it is."),
    ("Any ideas for a rainy afternoon? My daughter Isla is six.", "Build a den, or bake something simple."),
    ("We just moved to Bristol. Why is the water so hard?", "It runs through limestone."),
    ("What can I bring to a barbecue? I don't eat meat.", "Halloumi skewers travel well."),
    ("I've sprained my ankle. Can I still swim?", "Gently, once the swelling is down."),
]


class Reader:
    def read(self, message, before):
        found = [
            *((text, ("fact", 1.0, ((of, 1.0),), (key,)), days) for text, (of, key, days) in FACTS.items()),
            *((text, ("instruction",), None) for text in INSTRUCTIONS),
            *((text, ("forget", 1.0, (), (topic,)), None) for text, topic in REQUESTS.items()),
        ]
        return tuple(
            Statement(start, start + len(text), *fields, days=days)
            for text, fields, days in found
            if (start := message.find(text)) >= 0
        )

    def compare(self, earlier, later):
        def among(pairs):
            return float(any(old in earlier and new in later for old, new in pairs))

        return Comparison(among(CHANGES), among(REPEATS) or float(earlier == later))

    def concerns(self, topic, text):
        return float(any(word in text.lower() for word in TOPICS.get(topic, [topic.lower()])))

    def needs(self, request):
        return Needs({"diet": 1.0}) if "cook" in request else Needs()

    def subjects(self, note):
        return {of: 1.0 for of, key, _ in FACTS.values() if key in note}


def tell(memory, clock):
    """A chat every nine days, from 2 June 2025."""
    for number, (message, reply) in enumerate(CHATS):
        clock.advance(days=9 * bool(number))
        memory.conversation(scope="ana", session=f"chat-{number}").record(message, reply)
