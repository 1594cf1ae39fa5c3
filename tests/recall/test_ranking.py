from datetime import timedelta

import pytest

from tests.support import texts


def test_a_stored_text_finds_itself_with_a_similarity_near_one(memory, profile):
    memory.remember(profile)
    hit = memory.recall(profile[2])[0]
    assert hit.text == hit.excerpt == profile[2]
    assert 0.99 < hit.similarity <= 1


def test_scores_descend_and_why_adds_up_to_each(memory, profile):
    memory.remember(profile)
    memory.remember("Look for a vet.", tier="working")
    memory.remember("Answer briefly.", pinned=True)
    hits = memory.recall("What is my dog called?", threshold=0, k=20)
    assert [hit.score for hit in hits] == sorted((hit.score for hit in hits), reverse=True)
    assert hits[0].why["meaning"] > 0 < hits[0].why["words"]
    for hit in hits:
        assert 0 < hit.score < 1
        assert sum(hit.why.values()) == pytest.approx(hit.score)


@pytest.mark.parametrize(
    ("query", "wanted", "others"),
    [
        (
            "我的猫叫什么名字？",
            "我养了一只猫，它的名字叫小白。",
            ["我住在上海。", "我每天早上喝咖啡。", "我的妹妹是医生。"],
        ),
        (
            "寿司は好きですか",
            "私は寿司が大好きです。",
            ["東京に住んでいます。", "毎朝ジョギングをします。", "妹は医者です。"],
        ),
        ("ฉันแพ้อาหารอะไร", "ฉันแพ้อาหารทะเล", ["ฉันทำงานที่กรุงเทพ", "แมวของฉันชื่อมะลิ", "พี่ชายเป็นหมอ"]),
        (
            "고양이 이름이 뭐야?",
            "우리 고양이는 나비라고 해요.",
            ["서울에 살아요.", "아침마다 커피를 마셔요."],
        ),
        ("Как зовут мою собаку?", "У меня есть собака Рекс.", ["Я живу в Казани.", "Как же я люблю чай."]),
        ("sao joao", "Adoro a festa de São João.", ["Moro em Braga.", "A minha irmã é médica."]),
        (
            "status of INV-2024-0093?",
            "INV-2024-0093 was paid.",
            ["INV-2024-0039 was paid.", "INV-0093-2024 was paid."],
        ),
        ("Who has locker 4471?", "Ana has locker 4471.", ["Ben has locker 4417.", "Eva has locker 7144."]),
    ],
    ids=["chinese", "japanese", "thai", "korean", "russian", "accents", "code", "number"],
)
def test_words_are_found_in_any_script(memory, query, wanted, others):
    memory.remember([wanted, *others])
    assert memory.recall(query)[0].text == wanted


def test_an_answer_is_found_by_the_question_before_it(memory, profile):
    chat = [("Ben", "Which book are you reading at the moment?"), ("Ana", "Middlemarch, for the third time.")]
    memory.remember(profile, tier="episodic", speaker="Ana", session="earlier")
    memory.remember([{"speaker": who, "text": text} for who, text in chat], tier="episodic", session="now")
    hits = memory.recall("Which book is she reading?", k=2)
    assert set(texts(hits)) == {text for _, text in chat}


def test_a_turn_that_is_filtered_out_lends_nothing_to_its_neighbours(memory):
    memory.remember("Which book are you reading?", tier="episodic", speaker="user", metadata={"open": False})
    memory.remember("Let me fetch some water.", tier="episodic", speaker="user", metadata={"open": True})
    [hit] = memory.recall("Which book are you reading?", where={"open": True}, threshold=0)
    assert "neighbours" not in hit.why


def test_the_speaker_that_a_question_names_comes_first(open_memory):
    memory = open_memory(embedder=lambda batch: [[1.0]] * len(batch), default_tier="episodic")
    speakers = ["Ana Silva", "Ana Costa", "Ben"]
    memory.remember([{"text": "I play tennis.", "speaker": name, "session": name} for name in speakers])
    for name in speakers:
        assert memory.recall(f"Does {name} play tennis?")[0].speaker == name


@pytest.mark.parametrize(
    ("when", "day"),
    [
        ("yesterday", "2025-06-01"),
        ("last Tuesday", "2025-05-27"),
        ("three weeks ago", "2025-05-12"),
        ("in March", "2025-03-10"),
        ("on 10 March", "2025-03-10"),
        ("on January 5th, 2025", "2025-01-05"),
        ("on 2025-01-05", "2025-01-05"),
        ("in August", "2024-08-20"),
        ("last year", "2024-08-20"),
        ("in 2023", "2023-03-10"),
    ],
)
def test_the_date_that_a_question_names_comes_first(memory, when, day):
    days = ["2023-03-10", "2024-08-20", "2025-01-05", "2025-03-10", "2025-05-12", "2025-05-27", "2025-06-01"]
    memory.remember([{"text": "Went out for dinner.", "at": f"{at}T19:00"} for at in days], tier="episodic")
    assert memory.recall(f"Where did I have dinner {when}?")[0].at.date().isoformat() == day


def test_a_weekday_is_the_past_one_unless_the_question_looks_ahead(memory):
    memory.remember("Wore the green coat.", tier="episodic", at="2025-05-30T19:00")
    for question in ("What did I wear on Friday?", "Can you say which coat I had on Friday?"):
        assert "date" in memory.recall(question, threshold=0)[0].why
    for question in ("What should I wear on Friday?", "Which coat will I need this Friday?"):
        assert memory.recall(question, threshold=0)[0].why.get("date") is None


def test_a_lone_memory_owes_nothing_to_a_session(memory):
    memory.remember("User lives in Porto.")
    assert "session" not in memory.recall("Where does the user live?")[0].why


def test_a_past_day_alone_recalls_what_happened_then(memory, clock):
    memory.remember("Repotted the ferns.", tier="episodic", at=clock.now - timedelta(days=1))
    memory.remember("Fixed the bicycle.", tier="episodic", at=clock.now - timedelta(days=25))
    assert texts(memory.recall("What did we talk about yesterday?")) == ["Repotted the ferns."]
    assert memory.recall("What did we talk about last month?")[0].text == "Fixed the bicycle."


@pytest.mark.parametrize(
    "query", ["on 31 February 2024", "999 years ago", "2024-99-99", "in 0000", "1.1.1900"]
)
def test_an_impossible_date_is_no_error(memory, query):
    memory.remember("Went out for dinner.")
    assert memory.recall(f"Went out for dinner {query}")


def test_a_reinforced_procedure_beats_an_equally_relevant_one(memory):
    steps = [f"To deploy the service, run the {colour} pipeline." for colour in ("blue", "green")]
    for scope, reinforced in enumerate(steps):
        memory.remember(steps, tier="procedural", scope=scope)
        for _ in range(2):
            memory.remember(reinforced, tier="procedural", scope=scope)
        assert memory.recall("How do I deploy the service?", scope=scope)[0].text == reinforced


def test_importance_and_age_break_ties(open_memory, clock):
    memory = open_memory(embedder=lambda batch: [[1.0]] * len(batch), default_tier="semantic")
    memory.remember("Locker 1", importance=0.9, at=clock.now - timedelta(days=90))
    memory.remember("Locker 2")
    memory.remember("Locker 3", at=clock.now - timedelta(days=90))
    assert texts(memory.recall("locker")) == ["Locker 1", "Locker 2", "Locker 3"]


def test_filters_apply_before_the_cut(open_memory):
    memory = open_memory(default_tier="semantic")
    memory.remember([f"Tea order {number}" for number in range(300)])
    memory.remember("A long note that mentions tea just once", metadata={"kind": "note"})
    assert texts(memory.recall("tea order", k=1, where={"kind": "note"})) == [
        "A long note that mentions tea just once"
    ]
    assert len(memory.recall("tea order", k=290)) == 290


def test_working_memories_come_by_recency_and_take_a_third_while_others_compete(open_memory):
    memory = open_memory()
    memory.remember([f"Step {number} is done" for number in range(30)], tier="working")
    assert texts(memory.recall("tea", k=3)) == ["Step 29 is done", "Step 28 is done", "Step 27 is done"]
    memory.remember([f"Tea order {number}" for number in range(60)], tier="semantic")
    assert [hit.tier for hit in memory.recall("tea", k=6)].count("working") == 2
    lines = memory.context("tea", budget=150).text.splitlines(keepends=True)
    assert 0 < sum(memory.count_tokens(line) for line in lines if "Step" in line) <= 50


@pytest.mark.parametrize("follow_up", ["and her sister?", "e a irmã?"])
def test_a_follow_up_is_read_with_the_turn_before(memory, follow_up):
    sisters = {"Priya": "Priya's sister is a vet in Leeds.", "Hannah": "Hannah's sister teaches in Graz."}
    memory.remember(list(sisters.values()))
    for name, fact in sisters.items():
        shown = [f"What does {name} do?", f"{name} is an architect."]
        assert memory.conversation().context(follow_up, shown=shown).hits[0].text == fact


@pytest.mark.parametrize(
    "follow_up", ["What is she allergic to?", "What can't I feed her, given the allergy?"]
)
def test_a_pronoun_stands_for_the_person_in_the_turn_before(memory, follow_up):
    allergies = {"Priya": "Priya is allergic to sesame.", "Hannah": "Hannah is allergic to walnuts."}
    memory.remember(list(allergies.values()))
    for name, fact in allergies.items():
        shown = [f"What does {name} do?", f"{name} is an architect."]
        assert memory.conversation().context(follow_up, shown=shown).hits[0].text == fact


@pytest.mark.parametrize(
    "message",
    [
        "What is a quorum?",
        "Thanks!",
        "Why does a violin crack when it is too dry?",
        "Why do violins crack when they are too dry?",
    ],
)
def test_a_new_subject_is_not_read_with_the_turn_before(memory, message):
    memory.remember("Priya's sister is a vet in Leeds.")
    assert memory.conversation().context(message, shown=["Who is Priya's sister?", "A vet."]).text == ""


def test_a_question_at_the_end_of_a_long_paste_is_heard(memory, profile):
    memory.remember(profile)
    paste = "The quarterly figures were reconciled against the ledger. " * 5_000
    assert memory.recall(f"{paste}\nAnyway, is my dog Rex due at the vet?")[0].text == profile[2]


@pytest.mark.parametrize("forgotten", [2, 40], ids=["in place", "reclaiming space"])
def test_forgetting_the_turns_between_two_makes_them_neighbours(open_memory, forgotten):
    memory = open_memory(default_tier="episodic")
    turns = ["Which book?", *(f"Aside {number}" for number in range(forgotten)), "Middlemarch."]
    _, *asides, _ = memory.remember(turns, speaker="user", session="chat")
    memory.recall("book")
    memory.forget([aside.id for aside in asides])
    question, answer = memory.recall("Which book?", threshold=0)
    assert (question.text, answer.text) == ("Which book?", "Middlemarch.")
    assert answer.why["neighbours"] > 0


def test_a_search_with_a_turns_own_text_gives_that_turn_first(memory):
    turns = [
        ("Ana", "Hey Ben! How was the walking trip?"),
        ("Ben", "Wet. I lost a boot in a bog near the summit."),
        ("Ana", "Oh no. I spent the weekend painting the hall."),
        ("assistant", "Masking tape gives a cleaner edge."),
    ]
    memory.remember([{"speaker": who, "text": text} for who, text in turns], tier="episodic", session="chat")
    for _, text in turns:
        assert memory.recall(text)[0].text == text
