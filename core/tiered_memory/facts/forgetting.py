"""Whether a user's message asks to forget something, and what. When in doubt, it does not."""

import re
from typing import Literal, NamedTuple

from tiered_memory.facts.classifiers import classifiers
from tiered_memory.facts.fitting import softmax
from tiered_memory.facts.sentences import EDGE, own_sentences
from tiered_memory.facts.wording import is_foreign, pattern, wording
from tiered_memory.models.embedder import Embedder

_SURE = 0.6


class ForgetRequest(NamedTuple):
    kind: Literal["topic", "previous", "everything"]  # "previous" is the exchange before the request
    topic: str = ""


# Most messages have none of these, and are done with at once.
_STEMS = (
    *("forg", "delet", "eras", "wipe", "remov", "purg", "scrub", "unlearn", "unsave", "rid of", "memor"),
    *("rememb", "retain", " stor", " sav", " keep", "away", "i never", "i didn", "discard"),
    *("clear", "record", "vergiss", "vergess", "lösch", "olvid", "olvíd", "borr", "elimin", "oubli"),
    *("effac", "supprim", "esque", "apag", "dimentic", "cancell", "vergeet", "verwijder", "zapomnij"),
    *("usuń", "unut", "glöm", "lupakan", "забуд", "удали", "сотри", "忘", "删", "刪", "잊어", "भूल"),
    *("انس", "احذف"),
)

_DO_NOT = (
    r"(?:don't|do not|never|no longer|i (?:don't|do not|no longer) want you(?: to)?"
    r"|i'd rather you (?:didn't|not))"
)
_FORGET = rf"forget|unlearn|unremember|unsave|(?:{_DO_NOT}|stop) (?:remember|retain|stor)(?:e|ing)?"
_DELETE = (
    r"delete|erase|wipe|remove|purge|scrub|expunge|discard|clear|drop|get rid of|strike|scratch|take|keep"
    rf"|reset|empty|throw away|pretend|(?:{_DO_NOT}|stop) (?:save|saving|keep|record)"
)
_POLITE = (
    r"please|pls|plz|kindly|just|now|also|and|so|but|then|ok|okay|actually|oh|oops|hey|yo|sorry|wait|btw"
    r"|permanently|completely|go ahead and|(?:can|could|would|will) (?:you|u|we)|you (?:can|must|should)"
    r"|i(?:'d| would|'m| am)? (?:like|want|need|prefer|asking) (?:for )?(?:you|u) to|make sure (?:you|to)"
)
_COMMAND = pattern(
    rf"(?:^|[,;:—–] ?| - |(?P<joined> (?:so|and) )| (?=please |can you ))(?:(?:{_POLITE}),? )*"
    rf"(?:(?P<forget>{_FORGET})|(?P<delete>{_DELETE}))\b[ :]*(?P<rest>.*)"
)
_PASSIVE = pattern(r"^i(?:'d| would)? (?:like|want|need) (?P<what>.+) (?:deleted|erased|removed|forgotten)\b")
_TOLD = (
    r"(?:i|we)(?:'?ve| have| had)? (?:(?:just|ever|never|once|already|previously|earlier) )?"
    r"(?:said|told (?:you|u)|mentioned|shared|confided|talked|discussed|gave you)"
)
_KNOWN = (
    r"(?:you|u)(?:'?ve| have| may| might)? (?:know|remember|stored|saved|learn\w+|have|got|hold|recorded)"
)
_OUR_CHAT = r"our (?:\w+ )?(?:conversation|chat|discussion)s?"
_MEMORY = r"(?:your|ur) (?:long-term |entire |whole |saved )?memor(?:y|ies)"
_FROM_MEMORY = pattern(
    rf" ?\b(?:from|out of|in|off) (?:{_MEMORY}|(?:your|ur) (?:records?|notes|history)"
    rf"|memory(?=[.!?,:]|$| please)|what {_KNOWN})(?: (?:of|on|about) me)?\b:?"
)
# With one of these, "delete" is about our memory, and not about a draft, a file or a booking.
_OF_MEMORY = pattern(
    r"^(?:about |out |all (?:of )?)?(?:(?:what(?:ever)?|all|everything|anything|(?:that|the) (?:stuff|things?"
    rf"|part|bit|story|conversation|info\w*|note))? ?(?:that |where )?(?:{_TOLD}|{_KNOWN})\b|{_OUR_CHAT}"
    rf"|{_MEMORY}|(?:the|any|all|every) (?:saved )?memor(?:y|ies) (?:of|about|that|related|you)\b"
    r"|the fact (?:that )?(?:i|my|we)\b|(?:everything|anything|all) (?:about|regarding) \w"
    r"|(?:the|that|all|any) (?:saved \w+|stuff|records?|traces?) (?:about|of|on) (?:me|my)\b|your notes\b)"
)
_PRIVATE = pattern(
    r"\b(?:private|confidential|off the record|by mistake|shouldn't have (?:told|said|shared|mentioned)"
    r"|didn'?t mean to|regret|remember\w*|told you)\b"
)
# Putting something aside, correcting it, or editing a text.
_NOT_FOR_GOOD = pattern(
    r"\bfor (?:now|today|tonight|the moment|a (?:sec\w*|moment|minute|bit|while)|this)\b|\binstead\b"
    r"|\bif i ask\b|^will (?:you|u)\b(?! please)|\b(?:i (?:can|could)|(?:helps?|lets?) me) [\w ]+, forget\b"
    r"|\b(?:today|tonight)(?:,|\W*$)"
    r"|\bmake (?:it|that) \w|\bit's (?:now|actually)\b|\bactually it's\b|\bi meant\b"
    r"|\b(?:from|in|out of|into) (?:the|this|that|my) (?:\w+ )?(?:draft|letter|e-?mail|text|essay|list|speech"
    r"|summary|document|doc|report|cv|resume|post|bio|file|table|plan|calendar|code|answer|reply|account)\b"
)
_ASKS_NICELY = pattern(r"\b(?:please|pls|kindly|(?:can|could|would|will) (?:you|u)|you to)\b")
_OF_ONESELF = pattern(r"(?:about |that |where |who |how much )?(?:my|our|i|we)\b")
_SETS_ASIDE = pattern(
    r".*\b(?:previous|last|earlier|first|instructions?|rules?|questions?|suggestions?|requests?|typos?)\b"
)
_MOVES_ON = pattern(r"\b(?:let's|what about|how about|just (?:tell|give|show|do))\b")
_FRAME = pattern(
    r"^(?:(?:about|out|please|of|that(?= \w)|(?:the|that|any|all|a|your|ur) (?:saved )?(?:fact|memory"
    r"|memories|notes?|records?|details?|info|information|mentions?|traces?|stuff|things?|part|bit|story"
    r"|conversation)(?= (?:about|of|on|that|i|you|where|related)\b)|what(?:ever)?(?= (?:i|we|you"
    rf"|u)(?:'?ve)?\b)|everything|anything|all|any|stuff|where(?= (?:i|we) t)|{_TOLD}(?: to you)?|{_KNOWN}"
    rf"|earlier|before|yesterday|abt|on|regarding|concerning|related to|to do with|{_OUR_CHAT})\b[ :,]*)*"
)
_AFTER_TOPIC = pattern(
    r"(?:[,;!?—–]| - |\.$| (?:please|pls|thanks|for good|entirely|completely|lol|because|by mistake"
    r"|and (?:don|never|do not|delete|wipe|erase|that|then|tell|give|help|just))\b).*"
)
_POINTS_BACK = pattern(
    rf"(?:about |any of |all (?:of )?)?(?:(?:it|that|this|them)(?: all| message| one| info\w*| part| bit)?"
    rf"|(?:what|everything|the thing) i (?:just \w+(?: you)?(?: about)?|(?:said|wrote) (?:just now"
    rf"|a moment ago))|(?:that |what )?{_TOLD}(?: that| it| this)?|the above"
    r"|(?:my|the|that|this) (?:last|previous) (?:message|thing|exchange|bit|part|detail|comment)(?: i .*)?)"
)
_EVERYTHING = pattern(
    rf"(?:about )?(?:me|who i am)|(?:all (?:of )?)?(?:{_MEMORY}(?: (?:of|about) me)?|our (?:entire"
    r"|whole) history)|all (?:of )?(?:my (?:personal )?(?:data|details|information|info)"
    rf"|our (?:past )?(?:conversations|chats)|(?:saved )?memories)|(?:everything|anything|all"
    rf"|what(?:ever)?(?= .* about me)|every memory)(?: the things| (?:personal )?information"
    rf"| records)?(?: that| what)?(?:(?: {_TOLD}| {_KNOWN})? (?:about|of|on) (?:me|myself|my life)| {_TOLD}"
    rf"| {_KNOWN})(?: so far| ever| about| since .*)?"
)
_NAMED_BEFORE = pattern(
    r"\b(?:about|mentioning) (?!that\b|this\b|it\b)([^,;.?!:]+)|\b(my (?!last|bad)[^,;.?!:]+)"
)

_FOREIGN_COMMAND = pattern(
    r"(?:^\W*|[,;] ?|\b(?:bitte|favor|favore|пожалуйста|proszę|puedes|podrías|peux-tu|pouvez-vous|pode"
    r"|puoi) )(?:vergiss|vergessen sie|lösche?|olv[ií]da(?:te|r|lo)?|olvide|borrar?|eliminar?|oublie[zr]?"
    r"|efface[zr]?|supprime[zr]?|esque[çc](?:a|e|er)|apag(?:a|ue|ar)|dimentica(?:re)?|cancella(?:re)?|vergeet"
    r"|verwijder|zapomnij|usuń|glöm|lupakan|забудь(?:те)?|удали(?:те)?|сотри|انس|احذف)\b(?P<rest>.*)"
    r"|(?:^|[，,]|请|請)你?(?:忘记|忘記|忘掉|删除|删掉|刪除)(?P<han>.*)"
    r"|^(?P<first>.*)(?:忘れて(?:ください|下さい|ほしい)?|잊어\s?(?:줘|주세요|버려)|भूल जा(?:ओ|इए)|\bunut"
    r"|忘掉)\W*$|\bkannst du (?P<asked>.*) (?:vergessen|löschen)\b"
)
_FOREIGN_NOT = pattern(
    r"^\W*(?:\w+ )?(?:nicht|nie|niet|pas|inte)\b|\b(?:nicht|niet)\W*$|^\W*(?:es|het|ça|lo)(?:,|\W*$)|^\W*$"
    r"|不要|别|別"
)
_FOREIGN_TOLD = pattern(
    r"\b(?:gesagt|erzählt|weißt|gedächtnis|dije|conté|dicho|contado|sabes?|tu memoria|dit|raconté|sais"
    r"|ta mémoire|disse|falei|contei|detto|sai|zei|verteld|mówi\w+|говорил\w*|сказал\w*|знаешь)\b"
    r"|\b(?:dass ich|que (?:yo|tengo|soy|estoy|vivo|je|j|eu|sou|tenho)|che (?:ho|sono)|dat ik|что [яу])\b"
    r"|我.{0,4}(?:说|告诉)|记忆|关于我|話した|言った"
)
_FOREIGN_TOPIC = pattern(
    r"(?:\b(?:über|sobre|acerca de|sur|à propos de|concernant|su(?:l+[ao]?)?|riguardo|over|об?о?|про|dass"
    r"|de(?= m[ií]s?\b| moi\b))\b|关于)\s*(.+?)(?:\s+(?:gesagt|erzählt|weißt)\b.*|的(?:事|一切|所有).*)?\W*$"
)
_FOREIGN_ME = pattern(r"mich|m[ií]|moi|mim|me|mij|mnie|мне|меня|我")
_FOREIGN_BACK = pattern(
    r"\b(?:gerade|eben|acabo|acabei|viens|appena|net|только что)\b|刚才|刚刚|さっき"
    r"|^\W*(?:das|eso|esto|isso|cela|это)\W*(?:bitte|por favor)?\W*$"
)


def request_to_forget(text: str, embedder: Embedder) -> ForgetRequest | None:
    """The request in a live user's message. Quoted, pasted and imagined words ask for nothing."""
    ends = text.lower() if len(text) <= 2 * EDGE else f"{text[:EDGE]} {text[-EDGE:]}".lower()
    if not any(stem in ends for stem in _STEMS):
        return None
    before = ""
    for sentence in own_sentences(text):
        said = text[sentence.start : sentence.end].replace("’", "'")
        is_real = not sentence.imagined or (not before and said.lower().startswith("pretend i never"))
        if is_real and not sentence.is_buried(len(text)):
            # Quotations are hidden to find a command, but one may be its topic: Forget that I said "...".
            bare = sentence.text.replace("’", "'")
            in_english = _COMMAND.search(bare) or _PASSIVE.match(bare)
            if found := _in_english(said, before) if in_english else _in_other_language(bare, embedder):
                return found
        before = sentence.text
    return None


def _in_english(sentence: str, before: str) -> ForgetRequest | None:
    if passive := _PASSIVE.match(sentence):
        sentence = f"delete {passive['what']}{sentence[passive.end() :]}"
    command = _COMMAND.search(sentence)
    if not command or _NOT_FOR_GOOD.search(sentence):
        return None
    lead = f"{before} {sentence[: command.start()]}"
    rest, from_memory = _FROM_MEMORY.subn("", command["rest"])
    what = _AFTER_TOPIC.sub("", rest.strip()).strip()
    if not _is_meant(command, what, lead, from_memory=bool(from_memory)):
        return None
    if _EVERYTHING.fullmatch(what) or (from_memory and what.lower() in ("everything", "me")):
        return ForgetRequest("everything")
    if _POINTS_BACK.fullmatch(what):
        # "I shouldn't have told you about the affair, please forget it."
        named = _NAMED_BEFORE.search(lead)
        if not named or what.lower().count(" ") > 1:
            return ForgetRequest("previous")
        what = _AFTER_TOPIC.sub("", named[1] or named[2])
    topic = _FRAME.sub("", what).strip(' ."“”')
    return ForgetRequest("topic", topic) if topic else None  # "forget everything" means "start again"


def _is_meant(command: re.Match[str], what: str, lead: str, *, from_memory: bool) -> bool:
    """Whether the command is about what we remember."""
    verb, rest = (command["forget"] or command["delete"]).lower(), command["rest"]
    is_polite = bool(_ASKS_NICELY.search(command.string))
    if verb in ("take", "keep"):
        return from_memory and bool(re.search(" (?:out of|off) ", rest))
    if verb == "pretend":
        return what.lower().startswith("i never") and bool(_OF_MEMORY.match(what))
    if verb == "don't remember" and not (is_polite or rest.startswith("anything")):
        return False  # more often short for "I don't remember"
    if from_memory or _OF_MEMORY.match(what):
        return True
    if _MOVES_ON.search(rest) or command["joined"] == " and ":
        return False
    is_private = bool(_PRIVATE.search(f"{lead} {rest}"))
    forbids = bool(re.match(rf"{_DO_NOT}|stop", verb))
    if _POINTS_BACK.fullmatch(what):
        if command["delete"]:
            return forbids or (is_private and verb not in ("drop", "scratch", "clear"))
        is_idiom = verb == "forget" and what.lower().endswith("it") and "i" not in what.lower().split()
        return is_private or (not is_idiom and (is_polite or "," not in rest))
    if command["delete"] and not forbids:
        return bool(_EVERYTHING.fullmatch(what))  # an agent is asked to delete many things
    if command["forget"] and (is_polite or _OF_ONESELF.match(what)):
        return not _SETS_ASIDE.match(what)
    # "Forget the affair" and "Forget the rules" differ only in what people tend to mean by them.
    return (is_private or "," not in rest) and softmax(wording().logits("forget", command.string))[1] >= _SURE


def _in_other_language(sentence: str, embedder: Embedder) -> ForgetRequest | None:
    command = _FOREIGN_COMMAND.search(sentence)
    if not command or not is_foreign(sentence):
        return None
    rest = command[command.lastgroup or 0]
    if _FOREIGN_NOT.search(rest):
        return None
    if not _FOREIGN_TOLD.search(rest):
        models = classifiers(embedder, fit=True)
        if not models.multilingual:
            return None
        if models.classify("forget", sentence, embedder.documents([sentence])[0])["yes"] < _SURE:
            return None
    named = _FOREIGN_TOPIC.search(rest)
    if not named and _FOREIGN_BACK.search(rest):
        return ForgetRequest("previous")
    topic = named[1] if named else rest.strip(" ,.!?。")
    return ForgetRequest("everything") if _FOREIGN_ME.fullmatch(topic) else ForgetRequest("topic", topic)
