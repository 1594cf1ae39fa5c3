import numpy as np
import pytest

from tests.support import bag_of_words
from tiered_memory.models.embedder import as_embedder

MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
EMBEDDED = {}  # so that the examples are embedded once for all the tests


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TIERED_MEMORY_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


class Hosted:
    """A real model that nothing is shipped for: the default's vectors reversed, and all alike as e5's are."""

    def __init__(self, most=10**6):
        self.count, self.most = 0, most

    def __call__(self, texts):
        self.count += len(texts)
        if self.count > self.most:
            self.most = 10**6
            raise ConnectionError("429 Too Many Requests")
        if new := [text for text in texts if text not in EMBEDDED]:
            EMBEDDED.update(zip(new, as_embedder(None).documents(new)[:, ::-1] + 0.1, strict=True))
        return np.array([EMBEDDED[text] for text in texts])


def test_models_are_fitted_at_the_first_chat_and_kept_for_the_next_process(new_chat, cache):
    def embedded_for_a_chat():
        model = Hosted()
        chat = new_chat(model)
        for text in "I drive a van.", "Thanks, that's great.", "I'm allergic to shellfish.":
            chat.say(text)
        assert chat.listed() == ["I drive a van.", "I'm allergic to shellfish."]
        assert chat.most_needed_for("What should we cook tonight?") == "I'm allergic to shellfish."
        return model.count

    assert 1_000 < embedded_for_a_chat() < 1_800
    assert embedded_for_a_chat() < 10
    [file] = cache.rglob("*.npz")
    file.write_bytes(file.read_bytes()[:1000])
    assert embedded_for_a_chat() > 1_000


def test_a_store_with_no_chat_fits_nothing(new_chat, cache):
    model = Hosted()
    chat = new_chat(model)
    chat.store("User is allergic to shellfish."), chat.store("Der Schlüssel liegt unter dem Blumentopf.")
    assert len(chat.profile.nearest(chat.read("What should we cook tonight?"), 48).facts) == 2
    assert model.count < 10
    assert not cache.exists()


def test_a_failure_to_fit_costs_no_turn(new_chat, cache):
    chat = new_chat(Hosted(most=50))
    with pytest.warns(UserWarning, match="words alone.*429"):
        chat.say("I'm allergic to shellfish.")
    chat.say("I drive a van.")
    assert len(chat.listed()) == 2
    assert not cache.exists()


def test_an_embedder_that_only_counts_words_is_not_fitted_for(new_chat):
    texts = []
    chat = new_chat(lambda batch: texts.extend(batch) or bag_of_words(batch))
    chat.say("I'm allergic to shellfish. Thanks! From now on, always answer in French.")
    assert chat.listed() == ["I'm allergic to shellfish.", "From now on, always answer in French."]
    assert len(texts) < 40


def test_english_examples_carry_over_to_other_languages(new_chat, cache):
    chat = new_chat(MULTILINGUAL)
    facts = ["Soy alérgico a los mariscos.", "J'habite à Lyon avec mon mari.", "我有一个五岁的儿子。"]
    rule = "Antworte ab jetzt immer in Stichpunkten."
    others = ["Wie hoch ist der Eiffelturm?", "Übersetze: Ich bin Arzt in Rom.", "Спасибо, понятно."]
    for text in *facts, *others, rule:
        chat.say(text)
    assert chat.listed() == [*facts, rule]
    assert chat.instructions() == [rule]
    assert chat.most_needed_for("¿Qué cocino esta noche?") == facts[0]
    assert not cache.exists()
