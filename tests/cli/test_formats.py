"""Each tool's file gives the right memories. The frameworks' messages are written by the frameworks."""

import io
import json
import zipfile
from datetime import UTC, datetime, timedelta

import pytest
from langchain_core.load import dumpd
from langchain_core.messages import (
    AIMessage,
    AIMessageChunk,
    ChatMessage,
    HumanMessage,
    SystemMessage,
    ToolMessage,
    messages_to_dict,
)
from llama_index.core.llms import ChatMessage as LlamaMessage
from llama_index.core.llms import ImageBlock, TextBlock

from tests.cli.exports import MAY_2, chatgpt_chat, chatgpt_node
from tiered_memory import InvalidInputError, Note

AT = datetime.fromtimestamp(MAY_2, UTC)


def said(notes):
    return [(note.speaker, note.text) for note in notes]


def zipped(members):
    with zipfile.ZipFile(data := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, json.dumps(content))
    return data.getvalue()


def from_mem0(text, **fields):
    """With the keys that mem0 2.2 gives."""
    times = {"created_at": "2025-03-04T17:03:40.379379+00:00", "updated_at": None}
    return {"id": f"id-{text}", "memory": text, "hash": "0dff0689", "metadata": None, **times, **fields}


def test_only_what_was_said_is_taken_from_a_chat(load, remarks):
    parts = [{"type": "text", "text": "Look:"}, {"type": "image_url", "image_url": {}}, "my cat"]
    messages = [
        {"role": "developer", "content": "Be kind."},
        {"role": "Human", "content": parts, "timestamp": 1746178200},
        {"role": "assistant", "content": None, "tool_calls": [{"id": "1"}]},
        {"role": "tool", "content": "42"},
        {
            "role": "assistant",
            "content": [{"type": "reasoning", "text": "Hm"}, {"type": "text", "text": "Cute"}],
        },
    ]
    notes = load(messages)
    assert [(note.speaker, note.text) for note in notes] == [("user", "Look:\nmy cat"), ("assistant", "Cute")]
    assert notes[0].at == datetime(2025, 5, 2, 9, 30, tzinfo=UTC) and remarks == [
        "3: system prompts, tools or no text"
    ]
    assert (
        load({"messages": messages}) == load("\n".join(map(json.dumps, messages)).encode("utf-16")) == notes
    )
    assert load(messages[:2])[0].session != notes[0].session


def test_a_recalled_block_and_a_model_s_reasoning_are_not_imported(load, open_memory):
    memory = open_memory()
    memory.remember("The office is in Porto", pinned=True)
    block = memory.context("Where?").text
    contents = [("user", f"{block}\n\nWhere?"), ("assistant", "<think>Hm</think>Porto."), ("user", block)]
    notes = load([{"role": role, "content": content} for role, content in contents])
    assert "office" in block and said(notes) == [("user", "Where?"), ("assistant", "Porto.")]


def test_chats_that_name_their_users_stay_apart(load):
    chats = [{"user_id": user, "messages": [{"role": "user", "content": "Hi"}]} for user in ("al", "bo")]
    assert [note.scope for note in load("\n".join(map(json.dumps, chats)))] == ["al", "bo"]


@pytest.mark.parametrize("key", ["conversation", "chat"])
def test_each_line_s_chat_is_a_session_whatever_its_key(load, key):
    notes = load("\n".join([json.dumps({key: [{"role": "user", "content": "Hi"}]})] * 2))
    assert len({note.session for note in notes}) == len({note.id for note in notes}) == 2


@pytest.mark.parametrize("key", ["conversation_id", "thread_id", "chat_id"])
def test_a_chat_s_own_id_and_date_are_kept(load, key):
    hi = {"role": "user", "content": "Hi"}
    assert [note.session for note in load([hi | {key: "a"}, hi | {key: 7}])] == ["a", "7"]
    first, second = load({key: "a", "created_at": MAY_2, "messages": [hi, hi | {"timestamp": MAY_2 + 60}]})
    assert (first.session, first.at, second.at) == ("a", AT, AT + timedelta(minutes=1))


def test_gemini_s_parts_and_the_responses_api_s_items_are_read(load):
    parts = [{"text": "Hm", "thought": True}, {"function_call": {}, "text": None}, {"text": "Yes"}]
    gemini = [{"role": "user", "parts": ["Cold?"]}, {"role": "model", "parts": parts}]
    steps = [{"type": kind} for kind in ("reasoning", "function_call", "function_call_output", "next_years")]
    responses = [
        {"type": "compaction"},
        {"role": "user", "content": "Cold?"},
        *steps,
        {"role": "assistant", "content": "Yes"},
    ]
    assert said(load(gemini)) == said(load(responses)) == [("user", "Cold?"), ("assistant", "Yes")]


def test_llama_index_s_named_speaker_is_kept(load):
    message = LlamaMessage(content="I sail", additional_kwargs={"name": "Lea"})
    assert said(load([message.model_dump()])) == [("Lea", "I sail")]


def test_half_an_emoji_in_another_store_s_memory_is_mended(load):
    entity = {"type": "entity", "name": "Jo", "entityType": "person", "observations": ["Rows \ud83d"]}
    for item in (entity, {"memory": "Jo: Rows \ud83d"}):
        assert [note.text for note in load([item])] == ["Jo: Rows \ufffd"]


def test_mem0_s_fields_are_kept(load):
    fields = dict(user_id="al", agent_id="bot", run_id="r1", role="user", metadata={"topic": "home"})
    memory = from_mem0("Bergen", updated_at="2025-04-01T10:00:00-07:00", **fields)
    metadata = {"agent_id": "bot", "run_id": "r1", "role": "user", "topic": "home"}
    note = Note(
        text="Bergen", id="id-Bergen", scope="al", session="r1", at="2025-04-01T17:00", metadata=metadata
    )
    assert load({"results": [memory], "relations": []}) == load([memory]) == [note]
    assert load([memory], scope="user:al")[0].scope == "user:al"
    assert load({"results": []}) == []


def test_mem0_s_expiration_dates_hold(load, remarks):
    today = datetime.now(UTC).date()
    dates = {"gone": today - timedelta(days=2), "due": today + timedelta(days=2)}
    (note,) = load([from_mem0(text, expiration_date=str(date)) for text, date in dates.items()])
    assert (
        note.text == "due" and timedelta(days=1) < note.ttl <= timedelta(days=3) and "1: past" in remarks[0]
    )


def test_mem0_s_owners_never_share_a_scope(load):
    owners = [{"user_id": "x"}, {"agent_id": "x"}, {"run_id": "x"}, {"agent_id": "x", "run_id": "y"}, {}]
    memories = [from_mem0("Tea", **owner) for owner in owners]
    assert [note.scope for note in load(memories)] == ["x", "agent:x", "run:x", "agent:x/run:y", None]
    with pytest.raises(InvalidInputError, match="Drop --scope"):
        load([from_mem0("Tea", user_id=user) for user in ("al", "bo")], scope="me")
    with pytest.raises(InvalidInputError, match="would share the scope 'agent:x'"):
        load([*memories, from_mem0("Tea", user_id="agent:x")])


def test_a_page_of_mem0_s_says_that_there_is_more(load, remarks):
    load({"count": 1, "next": None, "results": [from_mem0("Tea")]})
    assert not remarks
    load({"count": 2, "next": "https://example.com/?page=2", "results": [from_mem0("Tea")]})
    assert "other pages" in remarks[0]


@pytest.mark.parametrize("wrap", [list, lambda messages: {"messages": messages}])
@pytest.mark.parametrize("write", [lambda chats: "\n".join(map(json.dumps, chats)), json.dumps])
def test_several_chats_in_one_file_get_a_session_each(load, wrap, write):
    chats = [
        wrap([{"role": "user", "content": topic}, {"role": "assistant", "content": "Yes"}])
        for topic in ("Tea?", "Jazz?", "Tea?")
    ]
    notes = load(write(chats))
    assert [note.session for note in notes[::2]] == [note.session for note in notes[1::2]]
    assert len({note.session for note in notes}) == 3 and len({note.id for note in notes}) == 6
    assert load(write(chats[:2])) == notes[:4]
    joined = load(write(chats), session="one")
    assert {note.session for note in joined} == {"one"} and len({note.id for note in joined}) == 6


def test_a_chat_keeps_the_ids_that_the_first_release_gave_it(load):
    (note,) = load([{"role": "user", "content": "Hi"}])
    assert (note.session, note.id) == ("import-087187df6bd2", "992f4a11b301ca241c47621649e74a7f")


def test_chatgpt_gives_what_was_on_screen_in_the_current_branch(load):
    picture = {"content_type": "image_asset_pointer", "asset_pointer": "file-service://1"}
    answer = 'Try \ue200entity\ue202["city","Porto","in Portugal"]\ue201'
    answer += " \ue200cite\ue202turn0search1\ue201.【4†source】"
    mapping = {
        "root": {"parent": None, "message": None},
        "hidden": chatgpt_node(
            "root", "user", "Context", metadata={"is_visually_hidden_from_conversation": True}
        ),
        "draft": chatgpt_node("hidden", "user", "Wher is this?"),
        "asked": chatgpt_node("hidden", "user", picture, "Where is this?", kind="multimodal_text"),
        "thought": chatgpt_node("asked", "assistant", "Hm", kind="thoughts"),
        "call": chatgpt_node("thought", "assistant", "User likes trips", recipient="bio"),
        "result": chatgpt_node("call", "tool", "Model set context updated."),
        "answer": chatgpt_node("result", "assistant", answer, create_time=MAY_2 + 60.5),
        "spoken": chatgpt_node("answer", "user", {"content_type": "audio_transcription", "text": "Thanks"}),
        "regenerated": chatgpt_node("result", "assistant", "No idea"),
    }
    chat = {"conversation_id": "c1", "create_time": MAY_2, "current_node": "spoken", "mapping": mapping}
    notes = load([chat], scope="al")
    assert said(notes) == [("user", "Where is this?"), ("assistant", "Try Porto."), ("user", "Thanks")]
    assert [(note.at - AT).total_seconds() for note in notes] == [0, 60.5, 60.5]
    assert {(note.scope, note.session, note.tier) for note in notes} == {("al", "c1", "episodic")}
    assert said(load(chat | {"current_node": None}))[-1] == ("assistant", "No idea")


def test_a_chat_whose_messages_form_a_loop_still_ends(load):
    mapping = {"a": chatgpt_node("b", "user", "One"), "b": chatgpt_node("a", "assistant", "Two")}
    assert said(load([{"current_node": "b", "mapping": mapping}])) == [("user", "One"), ("assistant", "Two")]


def test_an_export_reads_the_same_as_a_zip_a_folder_or_its_json(load, tmp_path):
    chats = [chatgpt_chat("c1", "Café?", "Oui"), chatgpt_chat("c2", "Tea?", "Yes")]
    split = {"conversations-000.json": chats[:1], "conversations-001.json": chats[1:], "user.json": {}}
    nested = {"export/conversations.json": chats, "__MACOSX/export/._conversations.json": "", "chat.html": ""}
    zipfile.ZipFile(io.BytesIO(zipped(split))).extractall(tmp_path / "unpacked")
    assert [note.session for note in load(chats)] == ["c1", "c1", "c2", "c2"]
    assert load(zipped(split)) == load(zipped(nested)) == load(tmp_path / "unpacked") == load(chats)
    with pytest.raises(InvalidInputError, match=r"no conversations\.json.*CSV"):
        load(zipped({"xl/workbook.xml": ""}))
    with pytest.raises(InvalidInputError, match="Download it again"):
        load(zipped(split)[:-30])
    with pytest.raises(InvalidInputError, match=r"conversations-001\.json, line 1, item 1, mapping"):
        load(zipped(split | {"conversations-001.json": [{"mapping": 5}]}))


def test_claude_gives_the_words_of_the_latest_branch(load):
    def message(uuid, parent, sender, *content, text=""):
        fields = {
            "sender": sender,
            "text": text,
            "content": content,
            "created_at": "2025-05-02T09:30:00.000000Z",
        }
        return {"uuid": uuid, "parent_message_uuid": parent, **fields}

    thinking, tool = {"type": "thinking", "thinking": "Hm"}, {"type": "tool_use", "name": "search"}
    messages = [
        message("1", "00000000-0000-4000-8000-000000000000", "human", text="Tea?"),
        message("2", "1", "assistant", {"type": "text", "text": "No"}),
        message("3", "1", "assistant", thinking, tool, {"type": "text", "text": "Yes"}, text="Hm Yes"),
    ]
    notes = load([{"uuid": "empty", "chat_messages": []}, {"uuid": "c1", "chat_messages": messages}])
    assert said(notes) == [("user", "Tea?"), ("assistant", "Yes")]
    assert {(note.session, note.at) for note in notes} == {("c1", AT)}
    flat = [each | {"parent_message_uuid": None} for each in messages]
    assert [note.text for note in load([{"uuid": "c1", "chat_messages": flat}])] == ["Tea?", "No", "Yes"]


@pytest.mark.parametrize(
    "save",
    [
        messages_to_dict,
        dumpd,
        lambda messages: [message.model_dump() for message in messages],
        lambda messages: {"session-1": messages_to_dict(messages)},
    ],
)
def test_langchain_s_saved_messages_are_read(load, save):
    messages = [
        SystemMessage("Be kind."),
        HumanMessage("A summary.", additional_kwargs={"lc_source": "summarization"}),
        HumanMessage([{"type": "text", "text": "Weather?"}], name="Ana"),
        AIMessage("", tool_calls=[{"name": "weather", "args": {}, "id": "1"}]),
        ToolMessage("4", tool_call_id="1"),
        AIMessageChunk("Cold.", name="agent"),
        ChatMessage("Brr", role="user"),
    ]
    assert said(load(save(messages))) == [("Ana", "Weather?"), ("assistant", "Cold."), ("user", "Brr")]


def test_llama_index_s_saved_messages_are_read(load):
    messages = [
        LlamaMessage(
            role="user", blocks=[TextBlock(text="Look"), ImageBlock(url="https://example.com/a.png")]
        ),
        LlamaMessage(role="tool", content="42"),
        LlamaMessage(role="chatbot", content="Nice"),
    ]
    listed = [message.model_dump(mode="json") for message in messages]
    store = {"store": {"ana": listed}, "class_name": "SimpleChatStore"}
    buffer = {"chat_store": store, "chat_store_key": "ana", "token_limit": 3000}
    for saved in (listed, store, json.dumps(json.dumps(store)), buffer):
        assert said(load(saved)) == [("user", "Look"), ("assistant", "Nice")]
    assert load(store | {"store": {}}) == []


HI = [{"role": "user", "content": "Hi"}]


@pytest.mark.parametrize(
    "chats",
    [
        {"store": {"ana": HI, "ben": HI}, "class_name": "SimpleChatStore"},
        [{"username": name, "messages": HI} for name in ("ana", "ben")],
        [HI[0] | {"userId": name, "chat_id": name} for name in ("ana", "ben")],
        [
            {"account": {"uuid": n}, "chat_messages": [{"sender": "human", "text": "Hi"}]}
            for n in ("ana", "ben")
        ],
    ],
)
def test_several_people_s_chats_never_share_a_scope(load, chats):
    for options in ({}, {"scope": "me"}, {"scope": "me", "people": "several"}):
        with pytest.raises(InvalidInputError, match=r"ben would share .* with ana.*--people several"):
            load(chats, **options)
    assert [note.scope for note in load(chats, people="several")] == ["ana", "ben"]
    notes = load(chats, scope="me", people="one")
    assert [note.scope for note in notes] == ["me", "me"] and notes[0].session != notes[1].session


def test_a_reply_dated_before_its_question_still_follows_it(load):
    chat = chatgpt_chat("c1", "Tea?", "Yes")
    question, reply = (node["message"] for node in chat["mapping"].values() if node["message"])
    question["create_time"], reply["create_time"] = MAY_2, MAY_2 - 0.5
    assert [(note.text, note.at) for note in load([chat])] == [("Tea?", AT), ("Yes", AT)]


def test_newer_exports_are_opened_or_point_to_the_zip(load, tmp_path):
    chats = [chatgpt_chat("c1", "Tea?", "Yes")]
    inner = zipped({"conversations-000.json": chats})
    with zipfile.ZipFile(portal := tmp_path / "portal.zip", "w") as archive:
        archive.writestr("User Online Activity/Conversations__abc-chatgpt-0001.zip", inner)
        archive.writestr("User Online Activity/Files__abc-files-0001.zip", inner)
    zipfile.ZipFile(portal).extractall(tmp_path / "portal")
    (tmp_path / "conversations-000.zip").write_bytes(inner)
    assert load(portal) == load(tmp_path / "portal") == load(tmp_path) == load(chats)
    with pytest.raises(InvalidInputError, match=r"Download conversations-000\.zip"):
        load({"total_files": 1, "data_files": [{"category": "conversations", "export_url": "..."}]})


def test_json_rows_are_read_as_a_csv_s_are(load):
    rows = [{"text": "Likes tea.", "pinned": True, "at": "01/02/2025"}, {"Text": "Rows.", "at": "31/05/2025"}]
    assert load(rows) == load("text,pinned,at\nLikes tea.,true,01/02/2025\nRows.,,31/05/2025\n")
    with pytest.raises(InvalidInputError, match="Rename it to scope"):
        load([{"text": "Likes tea.", "user_id": "ana"}])


def test_the_mcp_memory_server_s_graph_becomes_facts(load):
    entities = [
        {"name": "Ana", "entityType": "person", "observations": ["Speaks Polish", "Has a cat"]},
        {"name": "Norte", "entityType": "company", "observations": []},
    ]
    relations = [{"from": "Ana", "to": "Norte", "relationType": "works_at"}]
    lines = [{"type": "entity", **each} for each in entities] + [{"type": "relation", **relations[0]}]
    notes = load("\n".join(map(json.dumps, lines)))
    texts = ["Ana: Speaks Polish", "Ana: Has a cat", "Norte: company", "Ana works at Norte"]
    assert [note.text for note in notes] == texts
    assert notes[0].metadata == {"entity": "Ana", "entity_type": "person"}
    assert load({"entities": entities, "relations": relations}) == notes
    with pytest.raises(InvalidInputError, match=r'line 2: .*"observations"'):
        load("\n".join(map(json.dumps, [lines[0], {"type": "entity", "name": "Ben"}])))
