"""Dates in words: the periods that a request names, and when a temporary fact ends."""

from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from tiered_memory.entry import to_datetime
from tiered_memory.text.dates import end_of, periods

LOS_ANGELES = ZoneInfo("America/Los_Angeles")
# Its clocks went forward on Sunday 8 March 2026, and back on Sunday 1 November.
CASES = [
    ("2026-03-09", "today", "2026-03-09", "2026-03-10"),
    ("2026-03-09", "this morning", "2026-03-09", "2026-03-10"),
    ("2026-03-09", "yesterday", "2026-03-08", "2026-03-09"),
    ("2026-11-02", "yesterday", "2026-11-01", "2026-11-02"),
    ("2026-01-01", "last night", "2025-12-31", "2026-01-01"),
    ("2026-03-10", "the day before yesterday", "2026-03-08", "2026-03-09"),
    ("2026-03-09", "last weekend", "2026-03-07", "2026-03-09"),
    ("2026-03-13", "last weekend", "2026-03-07", "2026-03-09"),
    ("2026-03-14", "last weekend", "2026-03-07", "2026-03-09"),
    ("2026-03-15", "last weekend", "2026-03-07", "2026-03-09"),
    ("2026-03-14", "what did I do this weekend", "2026-03-14", "2026-03-16"),
    ("2026-03-15", "what did I do this weekend", "2026-03-14", "2026-03-16"),
    ("2026-03-16", "what did I do this weekend", "2026-03-14", "2026-03-16"),
    ("2026-03-15", "last Sunday", "2026-03-08", "2026-03-09"),
    ("2026-03-09", "what did I say on Sunday", "2026-03-08", "2026-03-09"),
    ("2026-03-09", "last week", "2026-03-02", "2026-03-09"),
    ("2026-03-15", "last week", "2026-03-02", "2026-03-09"),
    ("2026-03-08", "this week", "2026-03-02", "2026-03-09"),
    ("2026-03-10", "the past week", "2026-03-03", "2026-03-11"),
    ("2026-03-10", "the last 3 days", "2026-03-07", "2026-03-11"),
    ("2026-03-10", "3 days ago", "2026-03-07", "2026-03-08"),
    ("2026-03-22", "two weeks ago", "2026-03-05", "2026-03-12"),
    ("2026-03-31", "last month", "2026-02-01", "2026-03-01"),
    ("2026-04-01", "last month", "2026-03-01", "2026-04-01"),
    ("2026-01-31", "last month", "2025-12-01", "2026-01-01"),
    ("2026-03-31", "a month ago", "2026-02-14", "2026-03-15"),
    ("2026-11-30", "this month", "2026-11-01", "2026-12-01"),
    ("2026-01-01", "last year", "2025-01-01", "2026-01-01"),
    ("2026-12-31", "this year", "2026-01-01", "2027-01-01"),
    ("2026-11-01", "in November", "2026-11-01", "2026-12-01"),
    ("2026-10-31", "in November", "2025-11-01", "2025-12-01"),
    ("2026-11-20", "last November", "2025-11-01", "2025-12-01"),
    ("2026-12-01", "on 1 November", "2026-11-01", "2026-11-02"),
    ("2025-03-01", "on 29 February", "2024-02-29", "2024-03-01"),
    ("2028-02-29", "in 2027", "2027-01-01", "2028-01-01"),
    ("2026-12-01", "on 2026-03-08", "2026-03-08", "2026-03-09"),
]


def midnight(day):
    return datetime.fromisoformat(day).replace(tzinfo=LOS_ANGELES)


@pytest.mark.parametrize(("today", "words", "start", "end"), CASES)
def test_a_period_runs_between_local_midnights_at_any_time_of_day(today, words, start, end):
    for now in (midnight(today), midnight(today).replace(hour=23, minute=59, second=59)):
        [period] = periods(words, now)
        assert tuple(map(to_datetime, period)) == (midnight(start), midnight(end))


NOW = midnight("2026-03-11").replace(hour=15)  # a Wednesday


def rows(table):
    return [(*key, text) for key, texts in table.items() for text in texts.split("|")]


# The first day, and how many days.
NAMED = {
    ("2026-03-10", 1): "¿Qué hice ayer?|Was war gestern?|Qu’est-ce que j’ai fait hier ?|ontem|ieri|gisteren|"
    "что было вчера|wczoraj|Dün ne yaptım?|我昨天说了什么|昨日は何をした|어제 뭐 했지|ماذا فعلت أمس",
    (
        "2026-03-02",
        7,
    ): "letzte Woche|in der letzten Woche|la semana pasada|la semaine dernière|semana passada|"
    "la settimana scorsa|la scorsa settimana|vorige week|на прошлой неделе|w zeszłym tygodniu|geçen hafta|"
    "上周|上週|先週|지난주에|지난 주|الأسبوع الماضي|पिछले हफ्ते|the previous week",
    ("2026-02-01", 28): "上个月|先月|지난달|el mes pasado|le mois dernier|в прошлом месяце|in Feb|2026-02",
    ("2026-03-06", 1): "last Friday|letzten Freitag|el viernes pasado|vendredi dernier|sexta-feira passada|"
    "venerdì scorso|afgelopen vrijdag|в прошлую пятницу|w zeszły piątek|geçen cuma|上周五|先週の金曜日|"
    "지난 금요일|Friday last week|What did I wear on Friday?",
    ("2026-03-07", 2): "letztes Wochenende|el fin de semana pasado|le week-end dernier|上周末|지난 주말",
    (
        "2025-06-01",
        30,
    ): "in June|mid-June|June 2025|June last year|en junio|im Juni|en juin|em junho|a giugno|"
    "in juni|в июне|w czerwcu|Haziran'da|haziran ayında|六月|去年6月|6월에|في يونيو|जून में",
    ("2023-05-07", 1): "on 7 May 2023|May 7th, 2023|the 7th of may 2023|7.5.2023|2023/05/07|2023-05-07T10:00|"
    "7 de mayo de 2023|am 7. Mai 2023|le 7 mai 2023|7 мая 2023 года|7 maja 2023|7 Mayıs 2023|2023年5月7日|"
    "２０２３年５月７日|2023년 5월 7일",
    ("2025-05-07", 1): "my May 7 meeting|on 7 may|what about may 7th?|il 7 maggio|五月七号",
    ("2026-02-22", 7): "a couple of weeks ago|hace dos semanas|vor zwei Wochen|il y a deux semaines|"
    "há duas semanas|due settimane fa|twee weken geleden|две недели назад|dwa tygodnie temu|iki hafta önce|"
    "两周前|2週間前|2주 전|दो हफ्ते पहले",
    ("2026-03-01", 7): "a week ago|неделю назад|tydzień temu",
    ("2026-03-08", 4): "the past few days|in den letzten drei Tagen|los últimos 3 días",
    ("2023-01-01", 365): "in 2023|the summer of 2023|en 2023|nel 2023|im Jahr 2023|в 2023 году|2023年",
}


@pytest.mark.parametrize(("first", "days", "text"), rows(NAMED))
def test_a_period_is_read_in_any_language(first, days, text):
    found = [tuple(map(to_datetime, period)) for period in periods(text, NOW)]
    assert found == [(midnight(first), midnight(first) + timedelta(days))]


def test_each_period_counts_once_and_four_at_most():
    assert len(periods("in May and June", NOW)) == 2
    assert len(periods("yesterday, yes, yesterday", NOW)) == 1
    assert len(periods("in 2020, in 2021, in 2022, in 2023, in 2024", NOW)) == 4


NO_PERIOD = (
    "|This may be the cause|this may, however|"
    "step 2 may fail|march on|we march 5 miles|the sun|I sat on the mat|Tom and April|"
    "el mar es azul|un ago e un filo|Ich wohne hier|Ik ben hier|la planète Mars|non ci vado mai|my last day|"
    "the year this happened|years ago|3 days before the wedding|twenty-two days ago|1,000 years ago|"
    "version 2.1.3|version 1.2.2023|v2023.1.5|order 2023|order 2023-11|INV-2024-07|$1999|from 2000 euros|"
    "port 2020|in 2000 words|2000元|"
    "目前天气怎么样|写个周报|until April|시작일|31 February|2023-13-01|2023-00|0 May|tomorrow|"
    "next Friday|next June|in 2030|What should I wear on Friday?|Was koche ich am Freitag?|for three days|कल"
)


@pytest.mark.parametrize("text", NO_PERIOD.split("|"))
def test_other_words_name_no_period(text):
    assert periods(text, NOW) == []


# The last day, and the guess of how many days the fact lasts.
ENDS = {
    ("2026-03-11", 1): "working from home today|heute Morgen beim Arzt",
    ("2026-03-12", 3): "flying to Oslo tomorrow|vuelo mañana|morgen|demain|завтра|明天|내일|غدا",
    ("2026-03-13", 7): "bis Freitag|jusqu'à vendredi|até sexta|fino a venerdì|tot vrijdag|до пятницы|"
    "do piątku|cumaya kadar|到周五|金曜日まで|금요일까지|حتى الجمعة|शुक्रवार तक|since Monday and until Friday",
    ("2026-03-13", 2): "exam on Friday|next Friday",
    ("2026-03-14", 5): "until the 14th|hasta el 14|bis zum 14.|jusqu'au 14|до 14-го|到14号|14日まで",
    ("2026-04-05", 30): "until the 5th",
    ("2026-03-15", 7): "we're in Lisbon till Sunday|hasta el domingo|this week|this weekend|"
    "leaving tomorrow, away until Sunday",
    ("2026-03-20", 10): "到下周五|next Friday|Friday next week|来週の金曜日まで",
    ("2026-03-21", 7): "on antibiotics for ten days|twice a day for 10 days|durante diez días|10일 동안",
    ("2026-03-22", 7): "来週まで|la semana que viene|next week|nächste Woche|다음 주까지",
    ("2026-03-25", 14): "pendant deux semaines|für zwei Wochen|per due settimane|на две недели|2週間|"
    "iki hafta boyunca|لمدة أسبوعين|two weeks from now|for the next two weeks|for two more weeks",
    ("2026-04-01", 14): "in three weeks|dans trois semaines|через три недели|三周后",
    ("2026-04-30", 30): "next month|until April|下个月",
    ("2026-06-03", 30): "exam on 3 June|Prüfung am 3. Juni|6月3日|until 2026-06-03",
}


@pytest.mark.parametrize(("last", "about_days", "text"), rows(ENDS))
def test_a_fact_ends_with_the_last_day_that_is_meant(last, about_days, text):
    end = end_of(text, NOW, about_days)
    assert end == midnight(last) + timedelta(days=1)
    assert end.tzinfo is LOS_ANGELES


NO_END = {
    (3,): "I have a cold|for three days now|since Monday|seit drei Tagen|depuis lundi|every Friday|yesterday|"
    "two days ago|the past 3 days|until 5 pm|guten Morgen|por la mañana|twice a day|感冒三天了",
    (14,): "sprained my wrist on Saturday|sprained my wrist today|April is staying|on the 2nd floor",
    (60,): "broke my leg on 3 March|on crutches, and the doctor rings tomorrow|it may take a while",
    (float("nan"),): "until Friday",
}


@pytest.mark.parametrize(("about_days", "text"), rows(NO_END))
def test_words_without_a_likely_future_time_give_no_end(about_days, text):
    assert end_of(text, NOW, about_days) is None


@pytest.mark.parametrize("piece", ["1", "1-", "a-", "the ", "of 7 ", "上", "аа", "²", "٣", "\ud800", "\0"])
def test_long_runs_name_no_date(piece):
    assert periods(piece * 5000 + " day", NOW) == []


@pytest.mark.parametrize("now", [datetime.min, datetime.max])
def test_a_date_beyond_the_calendar_is_passed_over(now):
    now = now.replace(tzinfo=UTC)
    assert end_of("in 999 years", now, 7) is None
    assert periods("in June", now) == []
