"""Whether a user's message asks to forget something, and what."""

import re
from typing import Literal, NamedTuple

from tiered_memory.facts.classifiers import classifiers
from tiered_memory.facts.fitting import softmax
from tiered_memory.facts.sentences import own_sentences
from tiered_memory.facts.wording import is_foreign, wording
from tiered_memory.models.embedder import Embedder

_LONGEST = 2_000  # characters: a longer message is mostly pasted, so only its start is read
_SURE = 0.6


class ForgetRequest(NamedTuple):
    kind: Literal["topic", "previous", "everything"]  # "previous" is the exchange before the request
    topic: str = ""


def _pattern(source: str) -> re.Pattern[str]:
    return re.compile(source, re.IGNORECASE)


# Nearly every message has none of these, and is done with at once.
_STEMS = (
    *(
        "forg",
        "delet",
        "eras",
        "wipe",
        "remov",
        "purg",
        "scrub",
        "unlearn",
        "unsave",
        "clear",
        "rid of",
        "memor",
    ),
    *("rememb", "retain", "stor", "save", "keep", "never told", "never said", "discard", "strike", "drop"),
    *(
        "vergiss",
        "vergess",
        "lösch",
        "olvid",
        "olvíd",
        "borr",
        "elimin",
        "oubli",
        "effac",
        "supprim",
        "esque",
    ),
    *("apag", "dimentic", "cancell", "vergeet", "verwijder", "zapomnij", "usuń", "unut", "glöm", "lupakan"),
    *("забуд", "удали", "сотри", "忘", "删", "刪", "消して", "잊어", "지워", "भूल", "انس", "احذف"),
)

_ERASE = (
    r"forget|forgte|unlearn|unremember|unsave|delete|erase|wipe|remove|purge|scrub|expunge|discard|clear|drop"
    r"|get rid of|strike|scratch|take|reset|empty|throw away|pretend"
)
_NOT_KEEP = r"(?:don['’]?t|do not|never) (?:remember|store|save|keep|retain|record)|stop (?:remembering|storing|saving)"
_WISH = (
    r"(?:i (?:don['’]?t|do not) want you(?: to)?|i['’]?d rather you (?:didn['’]?t|did not|not)) "
    r"(?:remember|store|storing|save|saving|keep|retain)(?:ing)?"
)
_POLITE = (
    r"(?:please|pls|plz|kindly|just|now|also|and|so|but|then|ok|okay|actually|oh|oops|hey|yo|sorry|wait|btw|to"
    r"|permanently|completely|go ahead and|(?:can|could|would|will) (?:you|u|we)|you (?:can|must|should)"
    r"|i(?:['’]?d| would)? (?:like|want|need|prefer|am asking|['’]m asking) (?:for )?(?:you|u))"
)
_COMMAND = _pattern(
    rf"(?:^|[,;:—–] ?| - |\b(?:so|and|please) )(?:{_POLITE},? )*(?P<verb>{_ERASE}|{_NOT_KEEP}|{_WISH})\b[ :]*(?P<rest>.*)"
)
_TOLD = (
    r"(?:i|we)(?:['’]?ve| have| had)? (?:(?:just|ever|never|once|already|previously|earlier) )?"
    r"(?:said|told (?:you|u)|mentioned|shared|wrote|written|talked|discussed|gave you|typed)"
)
_KNOWN = (
    r"(?:you|u)(?:['’]?ve| have| may| might)? (?:know|remember|stored|saved|learn\w+|have|got|hold|recorded)"
)
_FROM_MEMORY = (
    r"(?:from|out of|in|off) (?:(?:your|ur) (?:long-term )?(?:memor(?:y|ies)|records?|notes|history)|memory(?=\W*$| please)"
    r"|what (?:you|u)(?:['’]?ve)? \w+(?: about me)?)"
)
# With one of these, "delete" is about our memory, and not about a draft or a file.
_OF_MEMORY = _pattern(
    rf"\b{_FROM_MEMORY}|^(?:about |out )?(?:what(?:ever)?|all|everything|anything|(?:that|the) (?:stuff|thing|part|bit)s?)?"
    rf" ?(?:that |where |of what )?(?:{_TOLD}|{_KNOWN})\b|^(?:all |any )?(?:of )?(?:your|ur|the|any|all) (?:saved )?memor(?:y|ies)"
    r"(?: (?:of|about|that|related)\b|\W*$| completely)|^(?:about )?(?:everything|anything|all) about\b"
    r"|^(?:all )?(?:of )?our (?:\w+ )?(?:conversation|chat|discussion)s?\b"
)
# Putting something aside, correcting it, or editing a text.
_NOT_FOR_GOOD = _pattern(
    r"\bfor (?:now|today|tonight|the moment|a (?:sec\w*|moment|minute|bit|while)|this)\b|\binstead\b|\bmake (?:it|that) \w"
    r"|\blet['’]?s (?!not|never|keep)|\bit['’]?s (?:now|actually)\b|\bactually it['’]?s\b|\bi meant\b"
    r"|\b(?:from|in|out of) (?:the|this|that|my) (?!memory|record|profile|past|last|previous)(?:\w+ )?"
    r"(?:draft|letter|e-?mail|text|essay|list|speech|summary|document|doc|report|cv|resume|post|bio|file|table|plan)\b"
)
_FRAME = _pattern(
    r"^(?:(?:about|out|please|of|that(?= \w)|(?:the|any|all|your|ur) (?:saved )?(?:fact|memory|memories|notes?|records?|details?"
    r"|info|information|mentions?|traces?|stuff|things?|part|bit|story|conversation)(?= (?:about|of|on|that|i|you|where|related)\b)"
    r"|what(?:ever)?(?= (?:i|we|you|u)(?:['’]?ve)?\b)|everything|anything|all|any|stuff|where(?= (?:i|we) t)"
    rf"|{_TOLD}(?: to you)?|{_KNOWN}|earlier|before|yesterday|abt|on|regarding|concerning|related to|to do with"
    rf"|our (?:\w+ )?(?:conversation|chat|discussion)s?|{_FROM_MEMORY})\b[ :,]*)*"
)
_AFTER_TOPIC = _pattern(
    rf"(?:[,;!?—–]| - |\.(?: |$)| (?:{_FROM_MEMORY}|please|pls|thanks|for good|lol|because|and (?:don|never|do not|delete))\b).*"
)
_POINTS_BACK = _pattern(
    r"(?:it|that|this|them|(?:it|that) all|what i just \w+|(?:just )?now|a moment ago"
    r"|(?:my|the|that|this) (?:last|previous) (?:\w+)(?: i .*)?|(?:that|this) (?:message|one|info\w*|part|bit)|the above)?"
)
_EVERYTHING = _pattern(
    r"(?:me|myself|us|who i am|my life|(?:your|ur) (?:long-term |entire |whole )?memor(?:y|ies)|memories|every\w* .*"
    r"|my (?:whole |entire |personal )?(?:data|details|information|info|profile|history)|our (?:entire|whole) history"
    r"|personal (?:data|information).*|saved memories|so far|since .*)(?: entirely| completely)?"
)
_ALL = _pattern(r"\b(?:everything|anything|all|every)\b")
_NAMED_BEFORE = _pattern(
    r"\b(?:about|mention(?:ed|ing)|told you|shared|remember|know) (?!that\b|this\b|it\b)([^,;.?!:]+)"
)

_FOREIGN_COMMAND = _pattern(
    r"(?:^\W*|[,;] ?|\b(?:bitte|por favor|favor|per favore|пожалуйста|proszę|puedes|podrías|peux-tu|pouvez-vous|pode|puoi) )"
    r"(?:vergiss|vergessen sie|lösche?|olv[ií]da(?:te|r|lo)?|olvide|borrar?|eliminar?|oublie[zr]?|efface[zr]?|supprime[zr]?"
    r"|esque[çc](?:a|e|er)|apag(?:a|ue|ar)|dimentica(?:re)?|cancella(?:re)?|vergeet|verwijder|zapomnij|usuń|glöm|lupakan"
    r"|забудь(?:те)?|удали(?:те)?|сотри|انس|احذف)\b(?P<rest>.*)"
    r"|(?:^|[，,]|请|請)你?(?:忘记|忘記|忘掉|忘了(?=我)|删除|删掉|刪除)(?P<han>.*)"
    r"|(?P<first>.*)(?:忘れて(?:ください|下さい|ほしい)?|잊어\s?(?:줘|주세요|버려)|भूल जा(?:ओ|इए)|\bunut|忘掉|忘了吧)\W*$"
    r"|\bkannst du (?P<asked>.*) (?:vergessen|löschen)\b"
)
_FOREIGN_NOT = _pattern(
    r"^\W*(?:\w+ )?(?:nicht|nie|niet|pas|inte)\b|\b(?:nicht|niet)\W*$|^\W*(?:es|het|ça|lo)?\W*$"
)
_FOREIGN_TOLD = _pattern(
    r"\b(?:gesagt|erzählt|geschrieben|weißt|gedächtnis|dije|conté|dicho|contado|sabes?|memoria|dit|raconté|sais|mémoire"
    r"|disse|falei|contei|memória|detto|sai|zei|verteld|mówi\w+|говорил\w*|сказал\w*|знаешь|памяти)\b|说|告诉|记忆|关于|話した|言った"
)
_FOREIGN_TOPIC = _pattern(
    r"(?:\b(?:über|sobre|acerca de|sur|à propos de|concernant|su(?:l+[ao]?)?|riguardo|over|об?|про|o|dass|que(?! (?:te|je|j|tu|eu|yo|sabes|"
    r"dije|você|acabo)\b))\b|关于)\s*(.+?)(?:\s+(?:gesagt|erzählt|geschrieben|weißt)\b.*|的(?:事|一切).*)?\W*$"
)
_FOREIGN_ME = _pattern(r"(?:mich|m[ií]|moi|mim|me|mij|mnie|мне|меня|我)")
_FOREIGN_BACK = _pattern(
    r"\b(?:gerade|eben|acabo|acabei|viens|appena|net|только что)\b|刚才|刚刚|さっき|^\W*(?:das|eso|esto|isso|cela|это)\b"
)


def request_to_forget(text: str, embedder: Embedder) -> ForgetRequest | None:
    """The request in a live user's message. Quoted, pasted and imagined words ask for nothing."""
    start = text[:_LONGEST].lower()
    if not any(stem in start for stem in _STEMS):
        return None
    before = ""
    for sentence in own_sentences(text[:_LONGEST]):
        said = text[sentence.start : sentence.end]
        if not sentence.imagined or said.lower().startswith("pretend i never"):
            found = _in_english(sentence.text, said, before) or _in_other_language(sentence.text, embedder)
            if found:
                return found
        before = sentence.text
    return None


def _in_english(sentence: str, said: str, before: str) -> ForgetRequest | None:
    """`said` is the sentence with its quotations, which may be the topic: Forget that I said "I quit"."""
    if (
        not _COMMAND.search(sentence)
        or _NOT_FOR_GOOD.search(sentence)
        or not (command := _COMMAND.search(said))
    ):
        return None
    verb, rest, lead = command["verb"].lower(), command["rest"].strip(), said[: command.start()]
    if verb == "pretend" and not re.match(r"i (?:never|didn['’]?t) ", rest, re.IGNORECASE):
        return None
    whole = _AFTER_TOPIC.sub("", rest).strip()
    topic = _AFTER_TOPIC.sub("", _FRAME.sub("", rest)).strip(' ."“”')
    is_bare = verb == "forget" and re.fullmatch(r"that(?:,? please)?\W*", rest, re.IGNORECASE)
    if not (is_bare or _OF_MEMORY.search(rest) or _is_likely(verb, sentence, before)):
        return None
    if _EVERYTHING.fullmatch(topic) or (not topic and _ALL.search(whole) and "just" not in whole):
        # A bare "forget everything" more often means "let's start again".
        return None if whole.lower() in ("everything", "all", "it all") else ForgetRequest("everything")
    if not _POINTS_BACK.fullmatch(topic):
        return ForgetRequest("topic", topic)
    if named := _NAMED_BEFORE.search(lead):  # "I shouldn't have told you about the affair, forget it."
        return ForgetRequest("topic", _FRAME.sub("", named[1]).strip())
    return ForgetRequest("previous")


def _is_likely(verb: str, sentence: str, before: str) -> bool:
    """For wordings that go either way, as "Forget my address" and "Forget Paris, what about Lyon?" do."""
    if verb in ("take", "drop", "scratch", "reset", "empty", "clear"):
        return False
    texts = (sentence, f"{before} {sentence}") if len(sentence) < 25 else (sentence,)
    return max(softmax(wording().logits("forget", text))[1] for text in texts) >= _SURE


def _in_other_language(sentence: str, embedder: Embedder) -> ForgetRequest | None:
    command = _FOREIGN_COMMAND.search(sentence)
    if (
        not command
        or not is_foreign(sentence)
        or _FOREIGN_NOT.search(rest := command[command.lastgroup or 0])
    ):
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
