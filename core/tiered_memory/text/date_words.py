"""Finding the words of a date in fifteen languages, and what each of them means. `dates` does the sums."""

import re
from collections.abc import Iterator
from functools import cache
from importlib.machinery import SourceFileLoader
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import TypeAlias
from unicodedata import normalize

Parts: TypeAlias = dict[str, int]  # what words mean, by the letters below

_LANGUAGES = ["en", "es", "de", "fr", "pt", "it", "nl", "ru", "pl", "tr", "zh", "ja", "ko", "ar", "hi"]
_MONTHS = "january february march april may june july august september october november december"
_WEEKDAYS = "monday tuesday wednesday thursday friday saturday sunday"
_HAN = ",".join(a + b for a in ("", "十", "二十", "三十") for b in ("", *"一二三四五六七八九") if a + b)
_FRENCH = {"ai", "qu", "que", "quoi", "quel", "nous", "vous", "suis", "était", "soir", "matin", "à", "où"}

# What dateparser lacks. A label's first letter is the word's place in _FORM, and the rest say more of it.
#   y year, M month (m also a verb), W weekday (E weekend), n number, c count, z 2023-05-07, # 1, 2, 3...
#   d day, U unit (k its count if alone), L last/this/next (l may follow, P "past"), R "yesterday", A ago
#   i in/on (j of months), F for, T until, N since/every, > follows, o filler, x marks a number, ~ no date
_WORDS = f"""
* o:-,' x:$,€,£,¥,#,%,euro,euros,eur,usd,dollars,pounds,yen,order,version,invoice,number,рублей,zł,words
* ~:guten_morgen,am_morgen,la_mañana,天气,天天,晚上,早上,马上,一下,年纪,日本,月经,시작일,입금일,कल,परसों
en i:on,during,early,late,mid,between,spring,summer,autumn,fall,winter iF:in oi:of o:the,st,nd,rd,th &i:and
en T:until,till,til,through,by F:for,another Ni:since,from,before,after N:every >N:now,already,old
en L-1:previous L-1P:past W6E:weekend mM5:may mM3:march,mar c2:couple c3:few RL-1U0:last_night,previous_day
en RL0U0:this_morning,this_day RL-1U0P:past_day >F:from_now o:more
es iF:en,durante F:por,dentro_de T:hasta Ni:desde N:cada,los,llevo o:el,la,de,del W6E:fin_de_semana c15:quince
es c#:uno,dos,tres,cuatro,cinco,seis,siete,ocho,nueve,diez L-1:últimos lL1:que_viene
es RL0U0:esta_mañana RL2U0:pasado_mañana
de i:im,am,im_jahr iF:in F:für,noch >F:lang T:bis Ni:seit,ab N:jeden o:.,zum,den,dem W6E:wochenende
de c1:eine,einen c3:paar L-1:letzter,letztes,vergangene,vergangenen L1:nächstes L0:dieses RL0U0:heute_morgen
fr iF:en F:pendant,pour,encore T:jusqu' Ni:depuis N:chaque o:le,la,l,au,à,er W6E:week-end L0:ce c7:sept
pt iF:em,durante F:por,daqui_a T:até Ni:desde N:toda,todo o:o,a,de W6E:fim_de_semana c2:duas
pt c#:um,dois,três,quatro,cinco,seis,sete,oito,nove,dez c15:quinze L-1:últimos,últimas lL1:que_vem
it i:nel oj:a F:per,tra,fra T:fino Ni:da,dal N:ogni o:il,la,l,al,alla W6E:fine_settimana c1:una
it c#:un,due,tre,quattro,cinque,sei,sette,otto,nove,dieci L-1:ultimi,ultime
nl iF:in F:voor,over,nog T:tot,tot_en_met Ni:sinds,vanaf N:elke,al o:de W6E:weekend L-1:afgelopen,vorig
nl c#:een,twee,drie,vier,vijf,zes,zeven,acht,negen,tien L0:dit
ru i:в,во F:на,ещё,еще T:до,по Ni:с N:каждый,уже o:го W6E:выходные,выходных U1k1:неделю U2k1:месяц U3k1:год
ru c#:один,два,три,четыре,пять,шесть,семь,восемь,девять,десять c1:одну c3:несколько L-1:последние
pl i:w,we F:przez,na T:do Ni:od N:co W6E:weekend U1k1:tydzień U2k1:miesiąc U3k1:rok L-1:zeszły,zeszłą c2:dwie
pl c#:jeden,dwa,trzy,cztery,pięć,sześć,siedem,osiem,dziewięć,dziesięć
pl W#:poniedziałku,wtorku,środy,czwartku,piątku,soboty,niedzieli
tr >i:da,de,ta,te,ayında,yılında >F:boyunca,sonra,içinde >T:kadar >N:beri N:her o:a,e,ya,ye,gününe
tr c#:bir,iki,üç,dört,beş,altı,yedi,sekiz,dokuz,on W6E:hafta_sonu
tr W#:pazartesiye,salıya,çarşambaya,perşembeye,cumaya,cumartesiye,pazara
zh T:到,至 >F:后,後,内 N:每,从,從,已经,已經 >N:了 o:号,號,的 W6EU1:周末,週末 L0:这,这个,這,這個 c2:两,兩
zh c#:{_HAN} U1:个星期,個星期
ja >T:まで >F:後 >N:から,目 N:毎,毎週 o:の W6E:週末 U2:ヵ月 c#:{_HAN}
ko >T:까지 >F:동안,간,후,뒤 >N:부터,째 N:매주 A:전 W6E:주말 U2:달,개월 U1k1:일주일 c#:한,두,세,네
ar iF:في F:لمدة,بعد T:حتى A:قبل U1k2:أسبوعين U2k2:شهرين dk2:يومين
hi >iF:में >i:को >F:बाद,के_लिए >T:तक >N:से U1:हफ़्ते,हफ्ते L-1:पिछले L1:अगले c#:एक,दो,तीन,चार,पांच
"""
_LABEL = re.compile(r"(\D)(-?\d*)")
_ENDING = re.compile(r"[аеийоуыьюя](?<=[а-я]{3})[аеийоуыьюя]?\b|[\u0307\u064b-\u0652]")  # cases, vowel marks
_LETTER = r"a-zß-ɏḀ-ỿа-ӿء-ي\u0900-\u0963"  # in other scripts, each letter is taken as a word
_WORD = re.compile(rf"mid\b|[{_LETTER}](?:-?[{_LETTER}\d])*|\d+(?:[-./:]\d+|,\d{{1,3}}\b)*|\S")
_DIGITS = re.compile(r"(?P<y>(?:19|20)\d\d)(?:[-/](?P<M>\d\d?)(?:[-/](?P<n>\d\d?))?)?")
_FORM = re.compile(  # a small word or three, then digits, names, units, a year or "the 14th"
    r"""(?:[iFTNo]|(?<=[Mmy])&){0,3} (?: (?<!x)z
    | (?:[RLl]o?)? (?: (?:yU)?[Mm]\.?(?:o?n(?!U)|c(?=[do]))[do]? | (?:no{0,2}|yU)?[Mm] | W )
      (?: [.o]?,?y(?!x) | o?[Rl] )?
    | [ALl]?[nc]o?[dU]A? | [dU]A | [Ll]U | Ul | (?<=[iF])[dU] | R | (?<!x)y(?![xd])U?
    | (?<=To)n | (?<=T)no | (?<=io)no(?!~) ) (?:o{0,2}>)?""",
    re.VERBOSE,
)


def dates_in(text: str, thorough: bool) -> Iterator[tuple[str, Parts]]:
    """Each date is all in one language, and the longest reading wins. Most messages show no sign of one."""
    words, found, taken = _split(text), [], set[int]()
    signs = {next(iter(_number(word))) + ":" for word in words if word[0].isdecimal()}.union(words)
    for language in _LANGUAGES:
        is_here = language == "fr" and "hier" in signs and _FRENCH.isdisjoint(signs)  # German or Dutch
        if not is_here and (thorough or not signs.isdisjoint(_lexicon(language)[1])):
            terms = list(_terms(words, language))[::-1]
            for form in _FORM.finditer("".join([next(iter(parts)) for _, parts in terms])):
                inside = terms[form.start() : form.end()]
                meaning = {letter: value for _, parts in inside[::-1] for letter, value in parts.items()}
                found.append(({at for places, _ in inside for at in places}, language, meaning))
    may_be_verb = bool(found) and "May" not in text and "Mar" not in text
    for places, language, parts in sorted(found, key=lambda reading: -len(reading[0])):
        is_bare = "m" in parts and may_be_verb and not (parts.keys() & set("iTy") or parts.get("L"))
        goes_on = "".join(words[max(places) + 1 : max(places) + 2]) not in "?!."  # "this may be"
        if taken.isdisjoint(places) and not (is_bare and goes_on):
            taken |= places
            yield language, parts


def _split(text: str) -> list[str]:
    text = normalize("NFKC", text).lower().replace("’", "'")
    return _WORD.findall(text if text.isascii() else _ENDING.sub("", text))


def _terms(words: list[str], language: str) -> Iterator[tuple[range, Parts]]:
    """The longest known phrases, from the end: 上周五 is "last" and "Friday", not "last week" and "five"."""
    phrases, end = _lexicon(language)[0], len(words)
    while end:
        word, size = words[end - 1], 1
        for phrase, parts in phrases.get(word, ()):
            if words[end - len(phrase) : end] == phrase:
                yield range(end - (size := len(phrase)), end), parts
                break
        else:
            yield range(end - 1, end), _number(word) if word[0].isdecimal() else {"~": 0}
        end -= size


def _number(word: str) -> Parts:
    if match := _DIGITS.fullmatch("-".join(word.split(".")[::-1]) if word.count(".") == 2 else word):
        return ({"z": 0} if match["M"] else {}) | {key: int(n) for key, n in match.groupdict().items() if n}
    return {"n": int(word)} if len(word) < 4 and word.isdecimal() else {"~": 0}


@cache
def _lexicon(language: str) -> tuple[dict[str, list[tuple[list[str], Parts]]], set[str]]:
    """Phrases by their last word, longest first, and the words of which every date has one."""
    lines = (line.split()[1:] for line in _WORDS.splitlines() if line.startswith(("*", language)))
    own = (entry.replace("_", " ").split(":") for line in lines for entry in line)
    borrowed = [*_borrowed(language), *(_borrowed("zh-Hant") if language == "zh" else ())]
    meanings = {
        tuple(_split(name)): {key: int(n or 0) for key, n in _LABEL.findall(label.replace("#", str(place)))}
        for label, names in [(".", ["."]), (",", [","]), *borrowed, *((a, b.split(",")) for a, b in own)]
        for place, name in enumerate(names, 1)
    }
    alone = {phrase[0]: parts for phrase, parts in meanings.items() if len(phrase) == 1}
    for phrase, parts in list(meanings.items()):  # "letzte Woche" without its "Woche" is "last"
        rest = tuple(word for word in phrase if word not in alone)
        if "R" in parts and parts["U"] in (1, 2) and abs(step := parts["L"]) < 2 and rest:
            meanings.setdefault(rest, {"l" if step and rest[-1] == phrase[-1] else "L": 0} | {"L": step})
    phrases: dict[str, list[tuple[list[str], Parts]]] = {}
    for phrase in sorted(meanings, key=len, reverse=True):
        phrases.setdefault(phrase[-1], []).append((list(phrase), meanings[phrase]))
    units = {word for word, parts in alone.items() if parts.keys() & set("Ud")}
    dated = (phrase for phrase, parts in meanings.items() if parts.keys() & set("MWUd"))
    signs = units | {max(phrase, key=len) for phrase in dated if units.isdisjoint(phrase)}
    return phrases, signs | ({"y:", "z:"} if language == "en" else {"y:"})


def _borrowed(language: str) -> Iterator[tuple[str, list[str]]]:
    """dateparser's words, labelled. Its file is run alone, since importing the package takes 150 ms."""
    spec, module = find_spec("dateparser"), ModuleType(language)
    assert spec and spec.origin
    path = Path(spec.origin).parent / "data" / "date_translation_data" / f"{language}.py"
    SourceFileLoader(language, str(path)).exec_module(module)
    info, sure = module.info, "i" * (language[:2] in ("zh", "ja", "ko"))  # 6月 needs no "in"
    for kind, keys in (("M", _MONTHS), ("W", _WEEKDAYS)):
        for value, key in enumerate(keys.split(), 1):  # abbreviations are other words too: mar, sun, ago
            least = 2 if sure or (language, kind) == ("en", "M") else min(4, max(map(len, info[key])))
            in_week = "U1" * (kind == "W" and language.startswith("zh"))  # 下周五 is next week's Friday
            yield f"{kind}{value}{sure}{in_week}", [name for name in info[key] if len(name) >= least]
    for value, unit in enumerate(("day", "week", "month", "year")):
        yield (f"U{value}" if value else "d") + sure, [name for name in info[unit] if sure or len(name) > 1]
        for step in range(-3, 4):
            key = f"in {step} {unit}" if step > 0 else f"{-step} {unit} ago"
            yield f"RL{step}U{value}", info["relative-type"].get(key, [])
    yield from (("A", info.get("ago", [])), ("F", info.get("in", [])))
    for rule in info.get("simplifications", []):
        yield from ((f"c{n}", [word]) for word, n in rule.items() if word.isalpha() and str(n).isdigit())
