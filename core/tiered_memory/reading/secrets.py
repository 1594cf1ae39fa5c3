"""Secrets that their form gives away: keys, tokens, private keys, passwords in URLs and settings, and cards.

Each pattern starts at a fixed word or at the start of a run, and reads a bounded way back, so all are linear.
"""

import re
from collections.abc import Iterable, Iterator
from functools import cache
from importlib import import_module
from typing import Final

from tiered_memory.entry import Entry, Span
from tiered_memory.threads import Latest

MARKER: Final = "[secret]"

# Those of detect-secrets' plugins that know a key by its own shape. Its others take hashes and order numbers
# too, are quadratic, or match only the start of a secret. We use their patterns, and never their verifiers.
_PLUGINS: Final = {
    "aws": "AWSKeyDetector",
    "azure_storage_key": "AzureStorageKeyDetector",
    "discord": "DiscordBotTokenDetector",
    "github_token": "GitHubTokenDetector",
    "gitlab_token": "GitLabTokenDetector",
    "mailchimp": "MailchimpDetector",
    "pypi_token": "PypiTokenDetector",
    "sendgrid": "SendGridDetector",
    "slack": "SlackDetector",
    "square_oauth": "SquareOAuthDetector",
    "stripe": "StripeDetector",
    "telegram_token": "TelegramBotTokenDetector",
}
# What it lacks: every form of OpenAI's and Anthropic's keys, newer prefixes, and a JWT with its signature.
_OTHER_KEYS: Final = (
    r"(?:sk|xai|pplx|nvapi|xapp|GOCSPX)-(?=[\w-]*[A-Za-z0-9]{16})",
    r"(?:[rs]k_(?:live|test)|whsec|github_pat|gsk|hf|npm|r8|shpat|dop_v1|lsv2_[a-z]{2})_(?=\w*[A-Za-z0-9]{20})",
    r"AIza[\w-]{35}|ya29\.[\w-]{20}|SK[0-9a-f]{32}",
    r"eyJ[\w-]{8,}+\.[\w-]{8,}+\.",
)
_SHORTEST_KEY: Final = 20
_LABELLED: Final = re.compile(
    r"""(?P<private>(?:-{4,5}\ ?BEGIN[A-Z2\ ]{1,30}PRIVATE\ KEY[A-Z\ ]{0,6}-{4,5}|Private-Lines:\ \d\d?)
        (?=.{0,200}?[a-zA-Z0-9+/]{20})
        (?:(?:[^-]|-(?!---))*+-{4,5}\ ?END[A-Z2\ ]{1,40}-{4,5} | (?:(?:\s|\\n)*+[a-zA-Z0-9+/=]{16,}+)++))
    | ://(?P<user>[^\s/:@"']{0,100}+):(?!\d+[?\#])(?P<password>[^\s/"']{1,200})@
    | (?i:(?:api|access|secret|private)[_\ -]?key|secret|token|passw(?:or)?d)["']?\ {0,3}[:=]\ {0,3}["']?
        (?P<setting>[^\s"'`,;&]{8,}+)
    | (?:Bearer|Authorization:\ Basic)\ (?P<header>[\w.+/=~-]{16,}+)
    | (?:AKIA|aws|AWS)(?=.{0,80}?(?<![\w/+])(?P<aws>(?![0-9a-f]{40})[a-zA-Z0-9/+]{40})(?![\w/+=]))""",
    re.VERBOSE | re.DOTALL | re.ASCII,
)
_CARD: Final = re.compile(
    r"""(?<![\w./-])(?P<number>[2-6]\d{3}(?P<gap>[\ .\xa0-]?)
        (?:\d{4}(?P=gap)\d{4}(?P=gap)\d{4}|\d{6}(?P=gap)\d{4,5}))(?!\w|-\d)
        (?:\D{1,20}\d\d?\ ?/\ ?\d\d(?:\d\d)?[\ ,;|]{1,3}(?P<after_expiry>\d{3,4})\b)?
    | (?i:\b(?:cv[vc]2?|security\ code)\b)\D{0,12}(?P<code>\d{3,4})\b""",
    re.VERBOSE | re.ASCII,
)
# How card numbers start, by their length. A phone's IMEI has the same check digit, and starts otherwise.
_ISSUERS: Final = {
    14: ("30", "36", "38"),
    15: ("34", "37"),
    16: ("22", "23", "24", "25", "26", "27", "35", "4", "5", "6"),
}
_known: Final = Latest[list[Span]](100_000)


def spans(text: str) -> list[Span]:
    """Where the secrets are, in order and apart."""
    found: list[Span] = []
    if max(map(len, text.split()), default=0) >= _SHORTEST_KEY:
        found += (key.span() for key in _keys().finditer(text))
    if "://" in text or any(digit in text for digit in "0123456789"):
        found += *_labelled(text), *_cards(text)
    return _merged(found)


def redacted(text: str, also: Iterable[str] = ()) -> str:
    """With a marker for each secret, and for each of `also`, unless it is only part of a word or number."""
    further = (span for secret in also if secret for span in occurrences(text, secret))
    return _marked(text, _merged([*spans(text), *further]), (0, len(text)))


def shown(entry: Entry, span: Span | None = None) -> str:
    """A stored text, or a span of it, for a model. Earlier releases stored a chat's secrets as typed."""
    text, found = entry.text, list[Span]()
    if entry.origin == "chat" or entry.voice == "tool":
        read = [mention.said[:2] for mention in entry.mentions or () if mention.said.kind == "secret"]
        found = _known.kept(text, lambda: spans(text)) + read
    start, end = span or (0, len(text))
    return _marked(text, _merged(found), (start, end)) if found else text[start:end]


@cache
def _keys() -> re.Pattern[str]:
    """On first need, since the library takes a tenth of a second to import."""
    plugins = (getattr(import_module(f"detect_secrets.plugins.{at}"), name) for at, name in _PLUGINS.items())
    shapes = [*(rule.pattern for plugin in plugins for rule in plugin.denylist), *_OTHER_KEYS]
    # Many keys have grown longer than their rules say, so the rest of the run goes too.
    return re.compile(rf"(?:(?<![\w-])|(?<=\\n)|(?<=/bot))(?:{'|'.join(shapes)})[\w-]*+", re.ASCII)


def _labelled(text: str) -> Iterator[Span]:
    for found in _LABELLED.finditer(text):
        kind = found.lastgroup or ""
        value = found[kind].rstrip(".)]}") if kind in ("setting", "header") else found[kind]
        if kind == "password":
            is_secret = value[:1] not in "$<{[*" and value.lower() not in ("pass", "password", found["user"])
        else:
            is_secret = kind == "private" or _is_literal(value)
        if is_secret:
            yield found.start(kind), found.start(kind) + len(value)


def _is_literal(value: str) -> bool:
    """As opposed to a word, a placeholder, or code that fetches the secret."""
    is_code = "(" in value or "[" in value or ("." in value and all(map(str.isidentifier, value.split("."))))
    return not is_code and value[:1] not in "$<{" and any(map(str.isdigit, value))


def _cards(text: str) -> Iterator[Span]:
    found = list(_CARD.finditer(text))
    codes = [each.span("code") for each in found if each["code"]]
    yield from codes
    for card in (each for each in found if each["number"]):
        digits = "".join(filter(str.isdigit, card["number"]))
        # Beside a security code, a number that was mistyped is still most of a card.
        if digits.startswith(_ISSUERS[len(digits)]) and (_passes_luhn(digits) or (codes and card["gap"])):
            yield from (card.span(part) for part in ("number", "after_expiry") if card[part])


def _passes_luhn(digits: str) -> bool:
    return sum(sum(divmod(int(digit) << at % 2, 10)) for at, digit in enumerate(reversed(digits))) % 10 == 0


def occurrences(text: str, secret: str) -> Iterator[Span]:
    end = 0
    while (start := text.find(secret, end)) >= 0:
        end = start + len(secret)
        # Chinese and Japanese put no space around a word.
        if not any(
            side.isascii() and side.isalnum() for side in (text[start - 1 : start], text[end : end + 1])
        ):
            yield start, end


def _merged(found: Iterable[Span]) -> list[Span]:
    apart: list[Span] = []
    for start, end in sorted(found):
        if apart and start <= apart[-1][1]:
            start, end = apart[-1][0], max(end, apart.pop()[1])
        apart.append((start, end))
    return apart


def _marked(text: str, secrets: Iterable[Span], within: Span) -> str:
    (at, stop), kept = within, []
    for start, end in secrets:
        if start < stop and end > at:
            kept.append(text[at:start])
            at = end
    return MARKER.join([*kept, text[at:stop]])
