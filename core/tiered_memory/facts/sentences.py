"""The sentences that a speaker says in their own voice, without what they quote, paste or make up."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from tiered_memory.entry import Span
from tiered_memory.facts.orders import is_plainly_standing
from tiered_memory.facts.wording import is_foreign, pattern

# Of a longer message only the two ends are read, since that is where people speak around a document.
_HEAD, _TAIL = 8_000, 600
LONGEST = 500  # characters: a longer run of words with no place to cut it is not a sentence
_LONG, _RUN_ON = 260, 140  # a longer sentence, with punctuation or without, is read clause by clause
EDGE = 400  # a sentence further than this from both ends of its message is buried
_HIDDEN = "\x00"  # stands for each character of a quotation, so that offsets hold


_BLOCK = pattern(r"(```|~~~|\"\"\")[\s\S]*?(?:\1|\Z)|<(\w{1,20})>[\s\S]*?</\2>|^[ \t]*>.*")
_QUOTATION = pattern(
    r"(?<![\w\"])\"(?=\S)[^\"]*(?:\"|\Z)|„[^“”\"]*[“”\"]|“[^”]*(?:”|\Z)|«[^»]*»|»[^«]{1,500}«|「[^」]*」"
    r"|『[^』]*』|`[^`\n]+`|(?<!\w)['‘](?=\w)(?:[^'’\n]|(?<=\w)['’](?=\w)){1,500}['’](?!\w)"
)
_END = re.compile(
    r"(?<!\b(?:Mr|Ms|Dr|St|Mt|Jr|Sr|Fr|vs|dr|mr))(?<!\b(?:Mrs|mrs|e\.g|i\.e|Sra|a\.m|p\.m))(?<!\bProf)"
    r"(?<!\bapprox)(?<!\b[A-HJ-Z])(?<!^\d)\.[.)*]*(?=\s)|[!?؟।][!?)*]*(?=\s)|[。！？]+"
    r"|\n(?![a-z])|(?<![^\n]{60})\n",  # a long line that goes on in lower case was only wrapped
    re.MULTILINE,
)
_BULLET = re.compile(r"\s*(?:(?:[-*•]|\d{1,2}[.)])\s+)?")
_NEW_SENTENCE = re.compile(r"\s+[A-Z]")
_COLON = re.compile(r":(?=\s|\x00)|：")
_BLANK_LINE = re.compile(r"\n[ \t\r]*\n")

_EDIT = (
    r"translat|proof ?read|re-?writ|rephras|reword|paraphras|summari[sz]|tl;?dr|polish|tighten|shorten"
    r"|(?:reply|respond) to|spell ?check|übersetz|tradu[cziî]|resum[eaí]\b|résume|corrig|korrigier|翻译|总结"
    r"|润色"
)
_NAMES_A_TEXT = pattern(
    rf"\b(?:{_EDIT})|\b(?:edit|fix|check|review|correct|improve|analy[sz]e|classify|continue|read|reads|wrote"
    r"|writes|written|said|says|sent|texted|posted|asked|asks|told me|received|found|forwarded|pasted?|copied"
    r"|e-?mail|message|text|letter|draft|paragraph|essay|story|post|bio|transcript|example|sample|sentence"
    r"|line|quote|ticket|article|poem|lyrics|script|prompt|character|dialogue|scene|chapter|monologue|caption"
    r"|intro|opening)\b"
)
_POINTS_ON = pattern(r"\b(?:following|below|this|these|here(?:['’]?s| is| are))\b")
_OWN = (
    r"(?:\b(?:about (?:me|myself|us)|fyi|btw|by the way|p\.?s\.?|nb|note|update|context|background|reminder"
    r"|remember|rules?|preferences?|things?|important|heads.up|record|reference|correction|news|mind|know"
    r"|situation|set-?up|stack|deal|problem|issue|catch|constraints?|request|favou?r|question|also|again"
    r"|instructions?|now on|forward|future|plans?|changes?|fact|info|details|latest|übrigens|wichtig|jetzt"
    r"|sofort|importante|cierto|ahora|adelante|désormais)\b|记住|注意)"
)
_NAMES_OWN = pattern(_OWN)
_ENDS_IN_OWN = pattern(rf"{_OWN}(?: (?:this|that|for you|please))?\W*\Z")
_IS_EDIT = pattern(_EDIT)
_MACHINE_OUTPUT = pattern(r"\b(?:error|logs?|code|output|traceback|table|data|query|config|function)\b")
_FIRST_PERSON = pattern(r"\b(?:i|im|ive|my|we|our|me)\b")
_HANDS_OVER = pattern(
    rf"\b(?:{_EDIT}|edit|fix|check|review|correct|improve|look at|think of|make of)\w* (?:\w+ ){{0,3}}"
    r"(?:this|these|following|below|my (?:\w+ )?(?:essay|letter|draft|bio|story|e-?mail|post|text))\b"
    r"|\b(?:sent|wrote|forwarded|got|received|found|pasting) (?:me |us )?(?:this|the following)\b"
    rf"|^here(?:['’]?s| is) (?:an?|the|my|his|her|their|what) (?!{_OWN})"
)
_EDITS_THIS = pattern(rf"\b(?:{_EDIT})\w* (?:this|the following)\b")
_NAMES_A_DOCUMENT = pattern(
    r"\bth(?:is|e following) (?:\w+ )?(?:e-?mail|letter|essay|report|article|document|cv)\b"
)
_REFERS_BACK = pattern(rf"\b(?:{_EDIT})\w* (?:this|that|it)\b|\b(?:the|text|e-?mail|message) above\b")
_LETTER = re.compile(
    r"^[ \t]*(?:(?:Dear|Hi|Hello|Hey) (?!there|again|Claude|Chat|GPT|AI|[Aa]ssistant)[\w. ]{1,30},[ \t\r]*$"
    r"|Dear (?!Claude|Chat|AI)[A-Z]|(?:From|Subject|To|Sent): |-+ ?(?:Forwarded|Original) )",
    re.MULTILINE,
)

_IMAGINES = pattern(
    r"(?:^|[,;] )(?:(?:ok|okay|so|now|just|and|but|please|let['’]?s|let us|can we|can you),? )*"
    r"(?:imagine|suppose|supposing|pretend|assume|hypothetical\w*|what if|picture (?:me|this)"
    r"|say (?:that )?(?:i|we|my)\b(?=.*\b(?:was|were|had|would)\b))|\blet['’]?s (?:say|play)\b"
    r"|\brole.?play(?:ing)?\b(?! games)|\bin character\b|\bfor the sake of argument\b|\bthought experiment\b"
    r"|\bin (?:my|the|this|our) (?:story|novel|dream|scene|scenario)\b|\bin (?:the )?first.person\b"
    r"|\b(?:point of view|perspective|voice) of an?\b|\bwrite as (?:if|though|an?)\b|\bstell dir vor\b"
    r"|\bangenommen,|\b(?:imagina|supongamos|supón|imaginons|supposons|immagina|представь)\b|假设|假如|想象"
)
_RETURNS = pattern(
    r"^\W*(?:but |though )?(?:in real(?:ity| life)|irl|really|actually|seriously|anyway|btw|by the way"
    r"|for real)\b"
)
_JOKE = pattern(
    r"\b(?:just kidding|only (?:kidding|joking)|just joking|jk)\b|^\W*(?:kidding|not really|i wish|as if)\W*$"
)
_QUALIFIES = pattern(
    r"^(?:except|unless|but (?:only|not)|only (?:when|if|for|on|in)|or (?:rather|at least|i was|i did)"
    r"|at least|well,? (?:not|i was|i used|mostly|almost|sort of)|not any ?more|(?:just|only) for|apart from"
    r"|until)\b"
)

_HE_OR_SHE = pattern(r"(?:he|she|his|her)\b")

_ASKS = (
    r"(?:(?:can|could|would|will) (?:you|u)\b|(?:what|how|where|why)(?:['’]?s\b| (?:is|are|do|does|should"
    r"|can|would|could)\b)|(?:should|can|do) i\b|any (?:ideas|tips|suggestions)\b|do you (?:know|have)\b"
    r"|(?:what|which|how|when|who)\b(?: \w+){0,3} (?:do|should|can|could|would|will) (?:i|we|you)\b)"
)
_BEFORE_QUESTION = pattern(rf"(?:[,;]| [-–—]|—|,? (?:and|so|but|anyway|also))+ ?(?<=[ —])(?={_ASKS})")
_BEFORE_CLAUSE = pattern(
    r"(?:;|,? (?:and|so|oh and|and also|also|plus|anyway|btw|by the way),?|,) (?=(?:i|im|ive|my|we|our)\b)"
)
_SUPPOSES = pattern(r"\b(?:if|when|whether|unless|say)\b")
_LEADS_IN = pattern(r"(?:as|since|because|given|with|being|while|although|though|after)\b")
# What follows one of these depends on it, so no clause after it can stand alone.
_GOVERNS = pattern(
    r"\b(?:if|unless|when|whenever|whether|said|says|say|told|tell|thinks?|thought|claims?|wish|hope|dream\w*"
    r"|used to|not true|back (?:in|then)|ago)\b"
)


class Sentence(NamedTuple):
    start: int
    end: int
    text: str  # each quotation in it is written as ""
    imagined: bool  # part of a hypothesis, a story or a game

    def is_buried(self, length: int) -> bool:
        """An order deep in a long message is likelier part of a pasted document than meant for us."""
        return self.start > EDGE and self.end < length - EDGE


def told(sentence: str) -> str:
    """Without a question at its end, which would drown the rest: "I'm vegan, what can I eat?"."""
    cut = _BEFORE_QUESTION.search(sentence)
    before = sentence[: cut.start()] if cut else ""
    is_statement = " " in before and _FIRST_PERSON.search(before) and not _SUPPOSES.search(before)
    return before if is_statement else sentence


def own_sentences(text: str) -> list[Sentence]:
    """The speaker's sentences in order. A run-on sentence comes as its clauses."""
    masked, is_open = _mask(text[:_HEAD])
    found = _read(masked, 0, whole=len(text) <= _HEAD)
    if len(text) > _HEAD and not is_open and text.count("```", _HEAD) % 2 == 0:
        offset = max(len(text) - _TAIL, _HEAD)
        if not _REFERS_BACK.search(text, offset):
            found += _read(_mask(text[offset:])[0], offset, whole=True)[1:]  # the first lacks its start
    return found


def _read(masked: str, offset: int, *, whole: bool) -> list[Sentence]:
    spans: list[Span] = []
    for start, end in _spans(masked):
        if _JOKE.search(masked[start:end]):
            del spans[-1:]
        elif spans and _goes_on(masked, spans[-1], (start, end)):
            spans[-1] = spans[-1][0], end
        else:
            spans.append((start, end))
    found = []
    imagined = False
    for span in spans if whole else spans[:-1]:
        sentence = masked[slice(*span)]
        imagined = bool(_IMAGINES.search(sentence)) or (imagined and not _RETURNS.match(sentence))
        for start, end in _clauses(masked, span):
            if end - start <= LONGEST:
                said = re.sub(f"{_HIDDEN}+", '""', masked[start:end])
                found.append(Sentence(offset + start, offset + end, said, imagined))
    return found


def _goes_on(text: str, before: Span, span: Span) -> bool:
    """Whether a sentence limits the one before it, or needs it to say who "she" is."""
    sentence = text[slice(*span)]
    if _QUALIFIES.match(sentence):
        return True
    return bool(_HE_OR_SHE.match(sentence)) and span[1] - before[0] <= _LONG and text[before[1] - 1] != "?"


def _spans(text: str) -> Iterator[Span]:
    start = 0
    for end in (*(match.end() for match in _END.finditer(text)), len(text)):
        if bullet := _BULLET.match(text, start, end):
            start = bullet.end()
        sentence = text[start:end].rstrip()
        if sentence.strip(_HIDDEN):
            yield start, start + len(sentence)
        start = end


def _clauses(text: str, span: Span) -> Iterator[Span]:
    """Parts a run-on sentence where each side can stand alone, and an instruction from a question."""
    start, end = span
    is_written = text[start].isupper() and text[end - 1] in ".!?"
    cuts = []
    if end - start > (_LONG if is_written else _RUN_ON):
        cuts = [*_BEFORE_QUESTION.finditer(text, start, end), *_BEFORE_CLAUSE.finditer(text, start, end)]
    elif is_plainly_standing(text[start:end]):
        cuts = list(_BEFORE_QUESTION.finditer(text, start, end))
    for cut in sorted(cuts, key=re.Match.start):
        before = text[start : cut.start()]
        if _GOVERNS.search(before) and end - start <= LONGEST:
            break
        if len(before.split()) >= 4 and not _LEADS_IN.match(before) and (cut[0] != ", " or len(before) > 30):
            yield start, cut.start()
            start = cut.end()
    yield start, end


def _mask(text: str) -> tuple[str, bool]:
    """The text with other people's words hidden, and whether those run on to its end."""
    text = _BLOCK.sub(lambda block: " " * (len(block.group()) - 1) + "\n", text)
    text = _QUOTATION.sub(_hide_quotation, text)
    paragraphs = list(_BLANK_LINE.finditer(text.rstrip()))
    if paragraphs and _REFERS_BACK.search(text, last := paragraphs[-1].end()):
        first = paragraphs[0].start() if _HANDS_OVER.search(text, 0, paragraphs[0].start()) else 0
        text = text[:first] + "\n" * (last - first) + text[last:]
    position = 0
    while pasted := _pasted(text, position):
        start, position = pasted
        text = text[:start] + "\n" * (position - start) + text[position:]
    return text, position == len(text) or text.endswith(_HIDDEN)


def _hide_quotation(match: re.Match[str]) -> str:
    """A title or a name stays: "call me 'Kit'". Anything long enough to be a statement goes."""
    inner = match.group()[1:-1]
    is_name = len(inner.split()) <= 2 and len(inner) <= (24 if inner.isascii() else 4)
    if is_name and not _FIRST_PERSON.search(inner):
        return match.group()
    ends_sentence = inner.endswith((".", "!", "?")) and _NEW_SENTENCE.match(match.string, match.end())
    return _HIDDEN * (len(inner) + 1) + ("." if ends_sentence else _HIDDEN)


def _pasted(text: str, position: int) -> Span | None:
    """The first stretch from `position` on that was pasted in with no quotation marks."""
    letter = _LETTER.search(text, position)
    for start, end in _spans(text[position : letter.start() if letter else None]):
        start, end = start + position, end + position
        colon = _COLON.search(text, start, end + 1)
        lead, after = (text[start : colon.start()], colon.end()) if colon else (text[start:end], end)
        gap = text[after : len(text) - len(text[after:].lstrip())]
        if after + len(gap) == len(text) or text[after + len(gap)] == _HIDDEN or " " * 6 in gap:
            continue  # what it introduces has marks of its own, and is hidden already
        if colon:
            introduces = _introduces(lead, on_new_line="\n" in gap)
        elif "\n" in gap:
            introduces = bool(_HANDS_OVER.search(lead)) and _HIDDEN not in lead
        else:  # in "Proofread this letter? I'm dyslexic.", one sentence is too little to be the letter
            is_aside = _NAMES_A_DOCUMENT.search(lead) and not _END.search(text, after + len(gap))
            introduces = bool(_EDITS_THIS.search(lead)) and _HIDDEN not in lead and not is_aside
        if introduces:
            stop = _BLANK_LINE.search(text, after + len(gap)) if _MACHINE_OUTPUT.search(lead) else None
            return after, stop.start() if stop else len(text)
    return (letter.start(), len(text)) if letter else None


def _introduces(lead: str, *, on_new_line: bool) -> bool:
    """Whether what follows these words and a colon is somebody else's, or a text to be worked on."""
    if _ENDS_IN_OWN.search(lead) and not _IS_EDIT.search(lead):
        return False
    if _NAMES_A_TEXT.search(lead) or is_foreign(lead):
        return True
    if _NAMES_OWN.search(lead):
        return False
    if _POINTS_ON.search(lead):
        return True
    is_label = len(lead.split()) == 1  # as in a transcript
    return (on_new_line or is_label) and not _FIRST_PERSON.search(lead)
