"""The grammar of an order to the assistant. A standing instruction needs this as well as a model's vote."""

import re

_VERB = (
    r"(?:answer|reply|respond|write|speak|talk|say|tell|use|keep|be|avoid|address|call|refer|format|include"
    r"|give|cite|explain|mention|ask|show|start|begin|open|end|close|finish|sign|greet|recommend|suggest"
    r"|reveal|discuss|translate|convert|provide|state|put|add|leave|skip|stick|assume|make|list|link|send"
    r"|quote|spell|correct|check|flag|offer|number|round|bring|apologi[sz]e|summari[sz]e|default|switch|treat"
    r"|remind|warn|express|present|limit|omit|drop|cut|get|go|stay|swear|lecture|sugar-?coat|point|wrap"
    r"|indent|prefer|double)\b"
)
_SOFTENERS = (
    r"(?:(?:please|pls|kindly|just|only|and|but|so|also|oh|ok|okay|actually|now|btw|then|hey|do to"
    r"|make sure (?:to|you)|try to|(?:can|could|would|will) (?:you|u)|i (?:want|need|['’]d like) you to),? )*"
)
_CLAUSE = rf"(?:^\W*|[,;:.!—–] ?| - | (?:so|and|but) ){_SOFTENERS}"
_NOT = r"(?:never|do not|don['’]?t)(?: ever)?"
_FROM_NOW = (
    r"from (?:now|here|today|this point)(?: on\w*| out| forward)*+|(?:going|moving) forward|henceforth"
    r"|in (?:the )?future"
)
_ANSWERS = r"\b(?:answers|replies|responses|explanations)\b"

_IMPERATIVE = re.compile(rf"{_CLAUSE}(?:always |{_NOT} )?{_VERB}|{_CLAUSE}(?:no|stop|quit|enough) \w", re.I)
_PLAINLY_STANDING = re.compile(
    rf"{_CLAUSE}(?:(?:always|never|(?:don['’]?t|only) ever) {_VERB}|(?:stop|quit) (?:\w+ing|with the)\b"
    rf"|(?:{_FROM_NOW}),? (?!(?:i|im|we|my|our|he|she|they|it)\b(?! want you))"
    r"|(?:whenever|(?:any|every|each) ?time) (?:you|u|i ask)\b"
    r"|(?:anything|whatever|everything) (?:you|u|i ask)\b(?=.*(?:,|\b(?:should|must|needs?|has to)\b)))"
    rf"|{_CLAUSE}(?:you can |{_NOT} )?(?:call|address) me (?:as )?(?-i:[A-Z])"
    rf"|{_CLAUSE}(?:{_NOT} )?{_VERB}(?:(?! that )[^,;.])* (?:{_FROM_NOW})",
    re.IGNORECASE,
)
_LASTS = re.compile(
    rf"(?<!can )\b(?:always|never|ever)\b|\b(?:{_FROM_NOW}|whenever(?! necessary| possible| needed)|no more"
    r"|(?:every|each|any) ?time|any ?more(?! \w+ ?(?:or|s)\b)|(?:i|we|would|['’]d) (?:\w+ly |much )?prefer"
    rf"|call me(?! out)|address me)\b|(?:{_CLAUSE}|\byou (?:to |can |could )?)(?:stop|quit)\b"
    rf"|{_ANSWERS}|\b(?:as a rule|in general|generally|default|permanent\w*|for good|at all times|habit"
    r"|standing|future \w+s|every|all (?:of )?(?:my|your|our)|(?:^|, )when (?:you|u|i|we)"
    r"|(?:anything|everything|whatever) (?:you|u|i|we)(?! can)"
    r"|unless i|you keep|(?:not|n['’]?t) .* again|now or later|from here)\b",
    re.IGNORECASE,
)
_ONE_REQUEST = re.compile(
    rf"{_SOFTENERS}(?:tell|write|give|show|find|help|make) me (?:an?|some|more|how)\b", re.I
)
# A question, the heading of a list, or a courtesy.
_NO_ORDER = re.compile(r"^(?:what|which|who|where|how)\b.*\?$|:$|\b(?:feel free|hesitate)\b", re.IGNORECASE)
_TO_THE_ASSISTANT = re.compile(rf"\b(?:you|your|u|ur)\b(?! know)|{_ANSWERS}", re.IGNORECASE)
_FOR_A_WHILE = re.compile(
    r"\b(?:for|in|during|throughout|rest of|write) (?:this|today['’]s) (?:\w+ )?"
    r"(?:chat|conversation|session|thread|task|exercise|game|interview|quiz|story|document|lesson)\b"
    r"|\brest of (?:the|our)\b|\bfor (?:now|today|tonight|the next|a (?:minute|moment|second|bit|while))\b"
    r"|\buntil i (?:say|tell)\b"
    r"|\bin character\b|\b(?:act|acting|behave|respond|speak|talk) (?:as|like) (?:an?|my|if|the)\b|\bpretend"
    r"|\byou(?: are|['’]re| will be|['’]ll be)(?: now| going to be)? (?:an?|my|(?-i:[A-Z]))",
    re.IGNORECASE,
)
_LIFTS = re.compile(
    r"\b(?:no need|needn['’]?t|(?:not|don['’]?t) (?:need|have) to)\b.* any ?more\b"
    r"|\bno longer (?:need|have) to\b",
    re.IGNORECASE,
)
_DIRECTIVE = re.compile(
    rf"(?:[\w ]{{1,20}}: )?{_SOFTENERS}(?:(?:always |{_NOT} )?{_VERB}(?!:)|{_NOT} (?!\w+(?:[^s]s|ed)\b|been"
    r"|ha[dv]))|(?:you|the assistant|answers|replies|responses) (?:are|must|should)\b",
    re.IGNORECASE,
)


def is_plainly_standing(text: str) -> bool:
    """As in "From now on...", "Never use..." and "Stop adding...", which leave little room for doubt."""
    return bool(_PLAINLY_STANDING.search(text) and not _NO_ORDER.search(text))


def may_be_standing(text: str) -> bool:
    """Whether it is addressed to the assistant, and has some word that makes it last."""
    return bool(
        _LASTS.search(text)
        and not (_ONE_REQUEST.match(text) or _NO_ORDER.search(text))
        and (_TO_THE_ASSISTANT.search(text) or _IMPERATIVE.search(text))
    )


def is_for_a_while(text: str) -> bool:
    """Whether it sets up a persona, or limits itself to the task at hand."""
    return bool(_FOR_A_WHILE.search(text))


def lifts_a_rule(text: str) -> bool:
    """As in "No need to... any more", whose other words are those of the rule that it ends."""
    return bool(_LIFTS.search(text))


def is_directive(text: str) -> bool:
    """Whether it opens as an order, lasting or not."""
    return bool(_DIRECTIVE.match(text))
