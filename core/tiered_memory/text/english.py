"""The little that recall knows of English. Other languages get meaning, words and structure without it."""

import re


def _set(words: str) -> frozenset[str]:
    return frozenset(words.split())


STOP_WORDS = _set(
    """a about above after again all also am an and any are aren as at be because been before being below
    between both but by can cannot could couldn d did didn do does doesn doing don down during each few for
    from further had hadn has hasn have haven having he her here hers herself him himself his how i if in into
    is isn it its itself just ll m me more most my myself no nor not now of off on once only or other our ours
    ourselves out over own re s same she should shouldn so some such t than that the their theirs them
    themselves then there these they this those through to too under until up ve very was wasn we were weren
    what when where which while who whom whose why will with would wouldn you your yours yourself"""
)

# Two memories that differ in one of these say different things. Negations in a few other languages too.
CONTRASTS = _set(
    """no not t never nor none cannot without stopped quit former formerly off before after above below under
    down more less only he she two three four five six seven eight nine ten eleven twelve twice first second
    third nao nunca nem ni pas jamais non nicht kein keine nie niet не нет 不 没 未 ない せん 안 않"""
)
# And two that differ only in these say the same.
FILLER = _set(
    "a an the am is are be m s i me my user it that very really quite lot much currently always still"
)
LIKING = _set("like likes love loves enjoy enjoys adore adores prefer prefers preference fan fond")

PAST = _set("did was were had happened said told")
LOOKS_AHEAD = re.compile(
    rf"^(?!.*\b(?:{'|'.join(PAST)})\b).*\b(?:will|ll|shall|should|can|am|is|are|do)\b", re.DOTALL
)
