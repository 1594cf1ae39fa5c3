"""Every tuned number. docs/benchmarks.md says what each signal is worth.

A score is a sum of points. One point is one standard deviation of meaning among the scope's memories.
"""

# Meaning and words
SMALL_SCOPE = 50  # passages at which the scope's own statistics count for half
WORDS = 0.7
LENGTH_NORM = 0.4  # BM25's b, scaled for terms that count once

# The conversation around a turn
AFTER_MATCH = 0.4  # share of a turn's points that the next turn gets
BEFORE_MATCH = 0.2
SESSION = 0.4  # share of its session's best points that a turn gets

# What the question names
SPEAKER = 2.5
DATE = 4.0
LEAD_UP = 0.6  # how much the previous turn counts in a follow-up

# What kind of memory it is
NOT_ASSISTANT = 1.5
FACT = 0.3

# Near-ties
IMPORTANCE = 0.4
USE = 0.05
REINFORCEMENT = 0.5
RECENCY = 0.1
RECENCY_DAYS = 30  # the age at which half of it is left

# The optional reranker
RERANK_DEPTH = 30
RERANK = 6.0

# The gate, in standard deviations above the cosine of unrelated texts
GATE = 2.4
GATE_GROWTH = 0.3
GATE_WORDS = 3.0
GATE_IMPORTANCE = 2.0
KEEP = 2.0

# Scores run from 0 to 1
HALF_SCORE = 4.0  # the points that score 0.5
NEWEST_WORKING = 0.3  # the score of the newest working memory
WORKING_DECAY = 0.95  # and of each older one, relative to the next

REPEAT = 0.8  # how far from chance to identical two memories must be before their words are compared
