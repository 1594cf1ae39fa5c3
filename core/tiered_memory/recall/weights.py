"""Every tuned number. docs/benchmarks.md says what each signal is worth.

A memory's rank is a sum of points. One point is one standard deviation of meaning among the scope's memories.
"""

# Meaning and words
SMALL_SCOPE = 50  # passages at which the scope's own statistics are trusted by half
WORDS = 3.3
MOST_TERMS = 24  # of a long question, the rarest

# The conversation around a memory
NEARBY_WORDS = 2.4  # for the question's words that only the turns around it hold
ANSWER = 0.3  # share of a question's points that the turn after it gets
SESSION = 0.8  # share of the best points in its session, or on its day

# What the question names
SPEAKER = 4.4
DATE = 6.0
DAYS_AFTER = 7.0  # people tell of things after they happen, so a date's points fade over days
DAYS_BEFORE = 3.5
LEAD_UP = 0.7  # how much the previous turn counts in a follow-up

# What kind of memory it is
NOT_ASSISTANT = 5.0  # unless the question asks what the assistant said
FACT = 3.5  # anything but a turn gets the most that a turn can get from the next two, and a little more
OPENING = 2.2  # news comes early in a conversation
STATEMENT = 1.1  # a turn that does not end by asking

# Near-ties
IMPORTANCE = 0.6
USE = 0.05
REINFORCEMENT = 0.8
RECENCY = 0.1
RECENCY_DAYS = 30  # the age at which half of it is left

# The optional reranker
RERANK_DEPTH = 30
RERANK = 2.0  # for one standard deviation of its scores

# The gate, in standard deviations above the cosine of unrelated texts
GATE = 1.3  # for a scope of one
GATE_GROWTH = 0.45  # each time the scope grows by a factor of e
GATE_WORDS = 3.0  # for holding all of the question's words
GATE_NAME = 3.0  # for holding a rare name or code from the question
GATE_DATE = 3.0
GATE_IMPORTANCE = 2.5  # for an importance of 1
RARE = 3  # the most passages that a rare term is in, plus one in a hundred
KEEP = 0.5  # once the gate is open, the points that each hit needs
KEEP_SHARE = 0.3  # and, in a small scope, its share of the best hit's

# Near-repeats, by how far their cosine is from chance towards 1
ALIKE = 0.7
SAME = 0.82
SWAP = 0.3  # the distance, times the length in terms, beyond which a swapped word is no synonym
REPEAT_SHARE = 0.6  # of its score, that a rewording of a better hit keeps

# Scores run from 0 to 1
HALF_SCORE = 10.0  # the points that score 0.5
NEWEST_WORKING = 0.4
WORKING_DECAY = 0.95  # each older working memory, relative to the next
