"""Keys, passwords and card numbers. The samples are put together here, to spare scanners a false alarm."""

import json

import pytest

from tests.support import bag_of_words, files_holding, texts
from tiered_memory import Settings
from tiered_memory.conversation.binding import Binding
from tiered_memory.conversation.tools import ALL
from tiered_memory.reading.secrets import redacted

NOISE = "Zq8vN3xKp0Lm7Rt2Yb5Wc9Hd4Fg6Js1A" * 4
KEY = f"sk-proj-{NOISE[:40]}_-{NOISE[:20]}"
PEM = f"-----BEGIN RSA PRIVATE KEY-----\n{NOISE[:64]}\n{NOISE[:64]}"
REMEMBER, SEARCH, _ = ALL


@pytest.mark.parametrize(
    ("text", "secret"),
    [
        ("my openai key is {}.", KEY),
        ("我的密钥是{}好吗", f"sk-ant-api03-{NOISE[:90]}"),
        ("use `{}`", f"ghp_{NOISE[:36]}"),
        ("({})", f"github_pat_{NOISE[:22]}_{NOISE[:59]}"),
        ("id {}", "AKIA" + NOISE[:16].upper()),
        ("the aws secret is {} I think", f"{NOISE[:20]}/{NOISE[:19]}"),
        ("?key={}&q=1", f"AIza{NOISE[:35]}"),
        ("slack: {}", f"xoxb-1234567890-1234567890-{NOISE[:24]}"),
        ("stripe {}", f"sk_live_{NOISE[:99]}"),
        ("jwt {} ok", f"eyJ{NOISE[:20]}.eyJ{NOISE[:50]}.{NOISE[:43]}"),
        ("-H 'Authorization: Bearer {}'", NOISE[:30]),
        ("DB_PASSWORD={}\nDEBUG=1", "hunter2!x"),
        ('{{"apiKey": "{}"}}', "0123456789abcdef" * 2),
        ("postgres://ana:{}@db:5432/shop", "p@ss!word"),
        ("Here:\n{}\nWhy?", f"{PEM}\nAb==\n-----END RSA PRIVATE KEY-----"),
        ("Cut short:\n{}\nWhy?", PEM),
        ("card {}, exp 12/27", "4111 1111 1111 1111"),
        ("amex {}.", "378282246310005"),
        ("the CVV is {}", "737"),
    ],
)
def test_a_secret_gives_way_to_a_marker(text, secret):
    assert redacted(text.format(secret)) == redacted(text.format("[secret]")) == text.format("[secret]")


def test_a_cards_code_goes_with_it():
    assert redacted("5555-5555-5555-4444 12/27 737") == "[secret] 12/27 [secret]"
    assert redacted("4111 1111 1111 1112 cvc: 737") == "[secret] cvc: [secret]"


@pytest.mark.parametrize(
    "text",
    [
        "commit 9bfab6c1d2c957f9d6cdd52240289bfab6c1d2c9 broke AWS: 9bfab6c1d2c957f9d6cdd52240289bfab6c1d2c9",
        "id 123e4567-e89b-42d3-a456-426614174000, sha256:" + "ab12" * 16,
        "orders 4111111111111112, 403-1234567-1234567 and AP1234567890; IMEI 356938035643809",
        "my task-management-and-planning-board uses sk-learn-compatible-estimators",
        "https://example.com:8080/a@b and postgres://user:password@host and redis://ana:${PASS}@db",
        "password = request.form['password1']; api_key = settings.S3_KEY; max_tokens=10000000",
        "It starts with -----BEGIN PRIVATE KEY----- and ends with -----END PRIVATE KEY-----.",
    ],
)
def test_what_only_looks_like_one_stays(text):
    assert redacted(text) == text


def test_further_secrets_go_where_they_stand_alone():
    assert redacted("4821, not 48210. 密码4821好", ["4821", ""]) == "[secret], not 48210. 密码[secret]好"


def test_no_way_in_from_a_chat_embeds_or_stores_one(open_memory, folder, tmp_path):
    embedded, url = [], "redis://ana:swordfish@db"
    chat_file = tmp_path / "chat.json"
    said = [("user", f"Old {url}"), ("assistant", "Old swordfish.")]
    chat_file.write_text(json.dumps([{"role": role, "content": text} for role, text in said]))
    with open_memory(folder, embedder=lambda batch: embedded.extend(batch) or bag_of_words(batch)) as memory:
        chat = memory.conversation(scope="ana", llm=lambda prompt: json.dumps([f"Learned {KEY}"]))
        memory.import_file(chat_file, scope="ana")
        assert url in chat.messages(f"Use {url}")[-1]["content"]
        chat.record(f"Use {url}", "With swordfish?")
        chat.observe("send_key", f"Sent {KEY}")
        assert "all but its secrets" in REMEMBER.run(Binding(memory, "ana", None, {}), chat, f"Saved {KEY}")
    kept = texts(open_memory(folder).records(scope="ana"))
    assert len(kept) == 7 and all("[secret]" in text for text in kept)
    for secret in ("swordfish", KEY):
        assert secret not in str(embedded) and not files_holding(folder, secret)


def test_the_application_s_own_stay_and_so_do_a_chats_if_it_says_so(open_memory):
    memory = open_memory(settings=Settings(redact_secrets=False))
    memory.conversation().record(f"my key is {KEY}", "ok")
    assert KEY in memory.context("my key").text
    memory = open_memory()
    memory.remember(f"my key is {KEY}")
    assert KEY in memory.context("my key").text


def test_a_redacted_turn_is_regenerated_and_not_recalled_beside_itself(open_memory, folder):
    given = [{"role": "user", "content": f"my key is {KEY}"}]
    for answer in ("First.", "Second."):
        with open_memory(folder) as memory:
            memory.conversation(session="s").record(given, answer)
            memory.conversation(scope="ana", session="s").record(given, answer, id=7)
    memory = open_memory(folder)
    for scope in (None, "ana"):
        assert texts(memory.records(scope=scope)) == ["my key is [secret]", "Second."]
    chat = memory.conversation(session="s")
    assert "my key" in chat.context("my key is", shown=[]).text
    assert "my key" not in chat.context("my key is", shown=[given[0]["content"]]).text


def test_one_that_was_stored_as_typed_is_kept_and_never_shown(open_memory, folder):
    body = "\n".join(NOISE[start : start + 64] for start in range(50))  # longer than a passage
    with open_memory(folder, settings=Settings(redact_secrets=False)) as memory:
        chat = memory.conversation(scope="ana", session="s")
        chat.record(f"my key is {KEY}", f"{PEM}\n{body}\n-----END RSA PRIVATE KEY-----")
        chat.observe("send_key", f"my key was sent: {KEY}")
    memory = open_memory(folder)
    chat = memory.conversation(scope="ana", session="s", threshold=0, budget=900)
    search = SEARCH.run(Binding(memory, "ana", None, {}), chat, "my key")
    for shown in (chat.history(), chat.context(NOISE[30:94], shown=[]).text, chat.recall("my key"), search):
        assert "[secret]" in str(shown) and NOISE[8:20] not in str(shown)
    assert f"my key is {KEY}" in texts(memory.records(scope="ana"))
