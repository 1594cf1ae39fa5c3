"""What a message needs to know of the person who sends it."""

from typing import NamedTuple

import numpy as np

from tiered_memory.entry import Vectors
from tiered_memory.facts.classifiers import classifiers
from tiered_memory.facts.wording import is_surely_foreign
from tiered_memory.models.embedder import Embedder

_ENDS = 300  # characters read at each end of a long message


class Request(NamedTuple):
    """Each number is a probability."""

    vector: Vectors
    facets: Vectors  # those that would help to answer it: a unit vector, or zeros if that cannot be told
    personal: float = 1.0  # its answer depends on who asks, or on what was said before
    about_user: float = 0.0  # "What do you know about me?"
    small_talk: float = 0.0  # "Thanks, that's great"
    past_reply: float = 0.0  # "Which book did you recommend?"
    follow_up: float = 0.0  # "And how much is that one?"


def read_request(text: str, vector: Vectors, embedder: Embedder, *, chat: bool) -> Request:
    """`vector` is the text's as a query. Models are fitted for a new embedder only if there is a `chat`."""
    models = classifiers(embedder, fit=chat)
    if len(text) > 2 * _ENDS:
        text = f"{text[:_ENDS]} {text[-_ENDS:]}"
    facets = models.needs(vector[None])[0]
    if not models.multilingual and is_surely_foreign(text, least=2):
        return Request(vector, np.zeros_like(facets))
    shares = models.classify("request", text, vector)
    personal = 1 - shares.pop("impersonal") - shares["small_talk"]
    return Request(vector, facets, **{**shares, "personal": personal})
