"""Dates in words: the periods that a request names, and the day on which a temporary fact ends."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta, timezone, tzinfo
from functools import cache
from importlib.machinery import SourceFileLoader
from importlib.util import find_spec
from math import inf
from pathlib import Path
from types import ModuleType
from typing import TypeAlias
from unicodedata import normalize

from dateutil.relativedelta import relativedelta

from tiered_memory.entry import Entry, to_datetime, to_micros, utc_offset
from tiered_memory.text import english

Period: TypeAlias = tuple[int, int]  # from its first microsecond up to, not including, its end
_Parts: TypeAlias = dict[str, int]  # what words mean, by the letters below

DAY = 86_400_000_000
_MINUTE = 60_000_000
_FIRST_DAY, _LAST_DAY = ((day - date(1970, 1, 1)).days for day in (date.min, date.max))
_MOST_PERIODS = 4
_STEPS = [relativedelta(days=1), relativedelta(weeks=1), relativedelta(months=1), relativedelta(years=1)]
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


@dataclass(frozen=True, slots=True)
class Calendar:
    """Whose days a recall counts in. `clock` is the time now, and `zone` is the one that the caller chose."""

    clock: datetime
    zone: tzinfo | None = None

    def now(self, latest_offset: int = 0) -> datetime:
        """The user's own time. `latest_offset` is that of their newest memory."""
        if self.zone is None and utc_offset(self.clock):
            return self.clock
        zone = self.zone or timezone(timedelta(minutes=latest_offset))
        return to_datetime(to_micros(self.clock)).astimezone(zone)

    def today(self, latest_offset: int = 0) -> int:
        return (self.now(latest_offset).date() - date(1970, 1, 1)).days

    def day(self, entry: Entry) -> int:
        """The day on which it happened, counted from 1970."""
        offset = entry.offset
        zone = self.zone or (None if offset else self.clock.tzinfo)
        if zone is not None and zone is not UTC:
            with suppress(OverflowError):  # the first and last days of the calendar
                offset = utc_offset(to_datetime(entry.at).astimezone(zone))
        elif zone is self.zone is UTC:
            offset = 0
        return min(max((entry.at + offset * _MINUTE) // DAY, _FIRST_DAY), _LAST_DAY)


def periods(text: str, now: datetime) -> list[Period]:
    """Days begin at midnight in the zone of `now`. A date without a year is the latest that has begun."""
    today, found = datetime.combine(now.date(), time(), now.tzinfo), []  # steps from it follow the wall clock
    dates = list(_read(text, thorough=False))
    looks_ahead = dates and english.LOOKS_AHEAD.search(text.lower())
    for language, parts in dates:
        has, step = parts.keys(), parts.get("L")
        if "W" in has and step != -1 and not has >= {"L", "U"}:  # only in English can we tell which Friday
            is_date = language == "en" and has & {"i", "L"} and not ("T" in has or looks_ahead)
        else:  # alone, a month may be a name and a year a number
            is_date = has & set("yncLij") if "M" in has else has & {"L", "A"} or has >= {"y", "i"}
        is_over = "W" in has and step is None  # asked on a Sunday, "on Sunday" is a week ago
        if is_date and step != 1 and (spans := [s for s in _spans(parts, today) if s[is_over] <= today]):
            start, end = spans[-1]
            end = min(end, today + _STEPS[0]) if step == 0 and "U" in has else end
            found.append((to_micros(start), to_micros(end)))
    return list(dict.fromkeys(found))[:_MOST_PERIODS]


def end_of(text: str, said_at: datetime, about_days: float) -> datetime | None:
    """The midnight that ends a temporary fact, if its words give a time that is near enough to the guess."""
    today, found = datetime.combine(said_at.date(), time(), said_at.tzinfo), []
    for _, parts in _read(text, thorough=True):
        has, step = parts.keys(), parts.get("L", 0)
        is_date = has & set("ijFTLWz") or has >= {"M", "n"}
        if not is_date or "A" in has or step < 0 or ("N" in has and "T" not in has):
            continue
        # "On Saturday" and "today" may say when it began, so they must agree well with the guess.
        is_vague = not (has & set("TFM") or step or ("L" in has and parts.get("U") != 0))
        low, high = (0.55, 4) if is_vague else (0.1, 10)
        # "Friday" is within a week, and a "3 March" that is eleven months off has just gone.
        reach = 7 * (1 + step) if "W" in has else 270 if "M" in has and not has & set("TLy") else inf
        for start, end in _spans(parts, today):
            ratio = ((end - said_at) / timedelta(days=1) + 1) / (max(about_days, 0) + 1)
            if end > said_at and (start - today).days <= reach and low <= ratio <= high:
                found.append(("T" not in has, is_vague, max(ratio, 1 / ratio), end))
    return min(found)[-1] if found else None


def _split(text: str) -> list[str]:
    text = normalize("NFKC", text).lower().replace("’", "'")
    return _WORD.findall(text if text.isascii() else _ENDING.sub("", text))


def _read(text: str, thorough: bool) -> Iterator[tuple[str, _Parts]]:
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


def _terms(words: list[str], language: str) -> Iterator[tuple[range, _Parts]]:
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


def _number(word: str) -> _Parts:
    if match := _DIGITS.fullmatch("-".join(word.split(".")[::-1]) if word.count(".") == 2 else word):
        return ({"z": 0} if match["M"] else {}) | {key: int(n) for key, n in match.groupdict().items() if n}
    return {"n": int(word)} if len(word) < 4 and word.isdecimal() else {"~": 0}


def _spans(parts: _Parts, today: datetime) -> list[tuple[datetime, datetime]]:
    """Each period that the parts could mean, earliest first."""
    has, step, unit, day = parts.keys(), parts.get("L"), _STEPS[parts.get("U", 0)], _STEPS[0]
    number = parts.get("n", parts.get("c"))
    with suppress(ValueError, OverflowError):  # a 13th month, or beyond the calendar
        firsts = [today, today - day * today.weekday(), today.replace(day=1), today.replace(month=1, day=1)]
        first = firsts[parts.get("U", 0)] + unit * (step or 0)
        if "W" in has:
            starts = [firsts[1] + day * (parts["W"] - 1 + 7 * weeks) for weeks in range(-2, 3)]
            spans = [(start, start + day * (1 + ("E" in has))) for start in starts]
        elif has & {"M", "y"}:
            length = day if number else _STEPS[2 if "M" in has else 3]
            years = [parts["y"]] if "y" in has else range(today.year - 8, today.year + 2)  # for 29 February
            starts = [today.replace(y, parts.get("M", 1), 1) + day * ((number or 1) - 1) for y in years]
            spans = [(start, start + length) for start in starts if number in (None, start.day)]
        elif number and not has & {"U", "A", "L"} and ("T" in has or "d" not in has):  # "until the 14th"
            starts = [firsts[2] + _STEPS[2] * months + day * (number - 1) for months in range(3)]
            return [(start, start + day) for start in starts if start.day == number and start >= today][:1]
        elif step is not None and not number and "P" not in has:
            return [(first, first + unit)]
        elif not (count := number or parts.get("k", int("P" in has))):
            return []
        elif "A" in has:  # "two weeks ago" is meant give or take half a week
            then = today - unit * count
            slack = day * ((then + unit - then).days // 2)
            return [(then - slack, then + slack + day)]
        else:  # "the last 3 days", or "for 3 days"
            return [
                (today - unit * count, today + day) if step == -1 else (today, today + unit * count + day)
            ]
        if step is not None and "U" in has:  # "Friday next week", "June last year"
            return [span for span in spans if first <= span[0] < first + unit]
        return [span for span in spans if not step or (span[1] <= today if step < 0 else span[0] > today)]
    return []


@cache
def _lexicon(language: str) -> tuple[dict[str, list[tuple[list[str], _Parts]]], set[str]]:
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
    phrases: dict[str, list[tuple[list[str], _Parts]]] = {}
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
