from datetime import timedelta

import numpy as np
import pytest

from tests.support import bag_of_words, texts

SHELLFISH = "User is allergic to shellfish."


@pytest.mark.parametrize("others", [0, 1, 4, 8])
def test_an_allergy_is_recalled_by_food_and_not_by_rust(memory, profile, others):
    memory.remember([SHELLFISH, *profile[:others]])
    assert SHELLFISH in texts(memory.recall("what should I cook for the user tonight?"))
    assert memory.recall("any dietary restrictions?")[0].text == SHELLFISH
    assert memory.recall("how do I sort a list in Rust?") == []
    assert memory.context("how do I sort a list in Rust?").text == ""


def test_an_empty_scope_recalls_nothing(memory):
    memory.remember(SHELLFISH, scope="ana")
    assert memory.recall(SHELLFISH, scope="ben") == []
    assert memory.context(SHELLFISH, scope="ben").text == ""


def test_small_talk_does_not_recall_earlier_small_talk(memory):
    memory.remember(["Thanks a lot!", "Ok, great."], tier="episodic", speaker="user")
    assert memory.recall("Ok, thanks!") == []
    memory.remember("The office password is hello.")
    assert memory.recall("hello")[0].text == "The office password is hello."


def test_a_question_about_everything_recalls_everything(memory, profile):
    memory.remember(profile[:5])
    assert len(memory.recall("What do you know about me?")) == 5


def test_a_rare_name_passes_the_gate_in_a_message_about_something_else(memory, profile):
    memory.remember(
        [*profile, "The wedding caterer recommended by her aunt is Hale, who needs a deposit soon."]
    )
    message = "Compute the integral of a Gaussian over the real line and derive its variance for {}."
    assert memory.recall(message.format("Brook")) == []
    assert "Hale" in memory.recall(message.format("Hale"))[0].text


@pytest.mark.parametrize(
    ("facts", "related", "unrelated"),
    [
        (["У меня есть собака Рекс.", "Я живу в Казани."], "Чем кормить собаку?", "Почему небо голубое?"),
        (
            ["りんごが好きです。", "趣味は写真です。"],
            "りんごについて何と言いましたか",
            "量子力学とは何ですか？",
        ),
        (["ฉันแพ้กุ้ง", "แมวของฉันชื่อส้ม"], "วันนี้กินกุ้งได้ไหม", "ราคาทองวันนี้"),
    ],
)
def test_in_a_script_that_the_embedder_cannot_read_only_words_open_the_gate(
    memory, facts, related, unrelated
):
    memory.remember(facts)
    assert memory.recall(related)[0].text == facts[0]
    assert memory.recall(unrelated) == []


def test_a_list_is_not_cut_short_when_most_of_the_scope_is_relevant(memory):
    allergies = [f"User is allergic to {food}." for food in ("peanuts", "shellfish", "sesame")]
    memory.remember(allergies)
    assert sorted(texts(memory.context("what food must I avoid?").hits)) == sorted(allergies)


def test_a_question_about_a_day_gets_all_of_that_day(memory, clock):
    chat = memory.conversation()
    for message in ("I made leek soup.", "My laptop will not boot.", "I booked a hotel in Kyoto."):
        chat.record(message, "Lovely.")
    clock.now += timedelta(days=1)
    block = memory.context("What did we talk about yesterday?").text
    assert all(word in block for word in ("soup", "laptop", "Kyoto"))


@pytest.mark.parametrize(
    "message", ["What time is it?", "Is it true that bats are blind?", "How are you?", "?"]
)
def test_these_are_no_follow_ups(memory, message):
    memory.remember("Nadia is a pilot.")
    assert memory.conversation().context(message, shown=["What does Nadia do?"]).text == ""


def test_a_threshold_replaces_the_gate_and_is_strict(memory, profile):
    memory.remember(profile)
    memory.remember("Buy stamps.", tier="working")
    everything = memory.recall("How do volcanoes form?", threshold=0, k=20)
    assert len(everything) == len(profile) + 1
    floor = sorted(hit.similarity for hit in everything)[-3]
    assert len(memory.recall("How do volcanoes form?", threshold=floor, k=20)) == 3
    assert memory.context("How do volcanoes form?", threshold=0.9).text == ""


def test_a_blank_message_recalls_only_pinned_and_working_memories(memory, profile):
    memory.remember(profile)
    memory.remember(SHELLFISH, pinned=True)
    memory.remember("Step one is done.", tier="working")
    assert texts(memory.context(" \n").hits) == [SHELLFISH, "Step one is done."]


def test_the_gate_adapts_to_an_embedder_that_finds_everything_similar(open_memory, profile):
    def anisotropic(batch):
        vectors = bag_of_words(batch, 4096)
        vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
        return np.column_stack([vectors, np.full(len(batch), 2)])

    memory = open_memory(embedder=anisotropic, default_tier="semantic")
    memory.remember(profile)
    assert memory.recall("Explain volcanoes", threshold=0)[0].similarity > 0.75
    assert memory.recall("Explain volcanoes") == []
    assert memory.recall("Who plays guitar?")[0].text == "User plays the guitar."


@pytest.mark.parametrize(
    "embedder",
    [
        lambda batch: np.ones((len(batch), 8)),
        lambda batch: np.zeros((len(batch), 8)),
        lambda batch: [np.random.default_rng(list(text.encode())).normal(size=256) for text in batch],
    ],
    ids=["constant", "zero", "random"],
)
def test_words_still_work_when_vectors_say_nothing(open_memory, profile, embedder):
    memory = open_memory(embedder=embedder, default_tier="semantic")
    memory.remember(profile)
    assert memory.recall("guitar")[0].text == "User plays the guitar."
    assert memory.recall("What is the name of my dog?")[0].text == "User has a dog named Rex."
    assert len(memory.recall("anything", threshold=0, k=8)) == 8
