"""Every tuned number. docs/benchmarks.md says what each signal is worth.

A memory's rank is a sum of points. One point is one standard deviation of meaning among the scope's memories.
"""

# Meaning and words
SMALL_SCOPE = 50  # passages at which the scope's own statistics are trusted by half
CENTRE = 0.7  # how much of what the scope's memories have in common is taken out of the question
WORDS = 3.3
SHORT_WORD = 0.6  # outside English, where we know no stop words, what a very short word counts for
WEAK_PAIR = 0.3  # and a pair of letters that are sounds or grammar, as in Thai or hiragana
MOST_TERMS = 24  # of a long question, the rarest

# The conversation around a memory
NEARBY_WORDS = 2.4  # for the question's words that only the turns around it hold
ANSWER = 0.3  # share of a question's points that the turn after it gets
BRIEF_REPLY = 120  # characters
SESSION = 0.8  # share of the best points in its conversation that a turn gets
DAY = 0.5  # and that anything else gets, of those in its session or on its day

# What the question names
SPEAKER = 4.4
DATE = 6.0
NEAR_DATE = 0.8  # its share just outside the period
DAYS_AFTER = 7.0  # people tell of things after they happen, so a date's points fade over days
DAYS_BEFORE = 3.5
LEAD_UP = 1.5  # how much the previous turn counts in a follow-up, divided by one more than its own terms

# What kind of memory it is
NOT_ASSISTANT = 5.0  # unless the question asks what the assistant said
FACT = 3.5  # anything but a turn gets the most that a turn can get from the next two, and a little more
OPENING = 2.2  # news comes early in a conversation
STATEMENT = 1.1  # a turn that does not end by asking

# Near-ties
IMPORTANCE = 0.6
USE = 0.05
REINFORCEMENT = 0.8
PRACTICE = 4.0  # instead, for a procedure
RECENCY = 0.1
RECENCY_DAYS = 30  # the age at which half of it is left

# The optional reranker
RERANK_DEPTH = 30
RERANK = 1.0  # for one standard deviation of its scores

# The gate, in standard deviations above the cosine of unrelated texts
GATE = {20: 2.2, 600: 3.8, 100_000: 4.8}  # by the number of memories
GATE_TURNS = {20: 2.2, 600: 4.3, 100_000: 5.3}  # chat resembles anything more than facts do
GATE_WORDS = 5.0  # for holding all of the question's words
GATE_BLIND = 0.1  # the share of them that is enough when the embedder cannot read the question
GATE_NAME = 3.0  # for holding a rare name or code from the question
GATE_DATE = 3.0
GATE_IMPORTANCE = 1.0  # for an importance of 1
RARE = 3  # the most passages that a rare term is in, plus one in a hundred
GATE_DEPTH = 24  # how many of the best-ranked memories may open it

# Once the gate is open, a hit must be this far from the scope's usual points towards the best hit's
KEEP = 0.37  # in a tiny scope; it falls to 0 in a large one
KEEP_SESSION = 0.5  # how much the session's points count towards that, in a large scope
FEW = 2  # imaginary memories with no points, which keep a tiny scope's usual low
SURE = 1.0  # or it must clear the gate by this much, or less in a tiny scope
KIN = 0.58  # or be this close to the best hit, where 0 is identical and 1 is chance,
KIN_POINTS = 0.2  # with this share of its points

# Near-repeats, by the distance between their vectors: 0 is identical and 1 is chance
ALIKE = 0.3
VERY_ALIKE = 0.18
SWAP = 0.3  # the distance, times the length in terms, beyond which a swapped word is no synonym
CROWD = 3  # with this many others
CROWD_ALIKE = 0.26  # this close, a memory is one of many rewordings
REPEAT_SHARE = 0.6  # of its score, that a rewording of a better hit keeps

# Scores run from 0 to 1
HALF_SCORE = 10.0  # the points that score 0.5
NEWEST_WORKING = 0.4
WORKING_DECAY = 0.95  # each older working memory, relative to the next
