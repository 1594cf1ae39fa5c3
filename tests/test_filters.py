import chromadb
import pytest

from tests.support import texts
from tiered_memory import InvalidInputError

METADATA = {
    "a": {"stars": 5, "city": "Porto", "tags": ["food", "sea"], "open": True},
    "b": {"stars": 4, "city": "Graz", "tags": ["food"], "open": False},
    "c": {"stars": 2.5, "city": "Porto", "open": 1},
    "d": {"stars": "5", "tags": "food", "owner": {"name": "Ana", "$ref": 7}},
    "e": {"stars": True, "city": None, "owner": {"name": "Ben"}},
    "f": {},
}


@pytest.fixture
def memory(open_memory):
    memory = open_memory(default_tier="semantic")
    memory.remember([{"id": id, "text": f"place {id * 3}", "metadata": m} for id, m in METADATA.items()])
    return memory


def ids(memories):
    return "".join(sorted(memory.id for memory in memories))


def test_each_operator_picks_the_memories_that_it_should(memory):
    cases = [
        ({}, "abcdef"),
        ({"stars": {"$gte": 4}}, "ab"),
        ({"stars": {"$gt": 4}}, "a"),
        ({"stars": {"$lt": 4}}, "c"),
        ({"stars": {"$gt": 2, "$lte": 4.0}}, "bc"),
        ({"stars": {"$eq": 4.0}}, "b"),
        ({"stars": {"$in": (5, 1, "x")}}, "a"),
        ({"stars": {"$in": []}}, ""),
        ({"city": {"$ne": "Porto"}}, "be"),
        ({"city": {"$nin": ["Graz", None]}}, "ac"),
        ({"city": None}, "e"),
        ({"open": True}, "a"),
        ({"open": {"$ne": True}}, "bc"),
        ({"tags": {"$contains": "food"}}, "ab"),
        ({"tags": ["food"]}, "b"),
        ({"owner": {"name": "Ben"}}, "e"),
        ({"owner": {"name": "Ana"}}, ""),
        ({"owner": {"$eq": {"$ref": 7, "name": "Ana"}}}, "d"),
        ({"city": "Porto", "stars": {"$gte": 4}}, "a"),
        ({"$or": [{"city": "Graz"}, {"$and": [{"city": "Porto"}, {"stars": {"$lt": 3}}]}]}, "bc"),
        ({"$or": [{"stars": 5}, {"stars": 4}], "open": False}, "b"),
    ]
    assert [(where, ids(memory.records(where=where))) for where, _ in cases] == cases


def test_the_operators_agree_with_chroma_where_every_row_has_the_key(open_memory):
    rows = {str(n): {"n": n, "odd": n % 2 == 1, "tags": ["all", f"t{n % 3}"]} for n in range(6)}
    memory = open_memory(default_tier="semantic")
    memory.remember([{"id": id, "text": f"row {id}", "metadata": metadata} for id, metadata in rows.items()])
    client = chromadb.EphemeralClient(chromadb.Settings(anonymized_telemetry=False))
    collection = client.create_collection("filters", embedding_function=None)
    collection.add(list(rows), [[1.0]] * len(rows), list(rows.values()))
    wheres = [{"n": {name: 3}} for name in ("$eq", "$ne", "$gt", "$gte", "$lt", "$lte")]
    wheres += [{"n": {name: [1, 4]}} for name in ("$in", "$nin")]
    wheres += [{name: [{"odd": True}, {"tags": {"$contains": "t0"}}]} for name in ("$and", "$or")]
    for where in wheres:
        assert ids(memory.records(where=where)) == "".join(sorted(collection.get(where=where)["ids"])), where
    client.delete_collection("filters")


def test_recall_context_and_clear_take_operators(memory):
    where = {"stars": {"$gte": 4}}
    assert ids(memory.recall("place", where=where, threshold=0)) == "ab"
    assert ids(memory.context("place", where=where, threshold=0).hits) == "ab"
    assert memory.clear(where=where) == 2
    assert ids(memory.records()) == "cdef"


@pytest.mark.parametrize("condition", [{"$ne": "x"}, {"$nin": ["x"]}, {"$nin": []}])
def test_clearing_by_a_key_that_nothing_has_takes_nothing(memory, condition):
    assert memory.clear(where={"citty": condition}) == 0
    assert len(texts(memory.records())) == len(METADATA)


def nested(levels):
    where = {"stars": {"$gte": 5}}
    for _ in range(levels):
        where = {"$and": [where]}
    return where


def test_a_malformed_filter_is_refused_even_where_there_is_nothing_to_match(open_memory):
    memory = open_memory()
    cases = [
        ({"a": {"$regex": "x"}}, r"unknown operator '\$regex'.*\$contains"),
        ({"$not": {"a": 1}}, r"unknown operator '\$not'"),
        ({"a": {"$gt": 1, "lt": 5}}, "unknown operator 'lt'"),
        ({"$or": [{"a": 1}, {"b": {"$GT": 1}}]}, "unknown operator"),
        ({"$gte": 4}, "in place of a key"),
        ({"a": {"$or": [1, 2]}}, "joins whole conditions"),
        ({"a": {"$gte": "4"}}, "on 'a' takes a number, not str"),
        ({"a": {"$lt": True}}, "takes a number, not bool"),
        ({"a": {"$in": "abc"}}, "takes a list, not str"),
        ({"a": {"$contains": ["x"]}}, "takes one string"),
        *(({"$and": parts}, "list of one or more conditions") for parts in ([], [{}], {"a": 1}, ["a"])),
        (nested(16), "limit of 32 levels"),
    ]
    for where, message in cases:
        for call in (memory.records, memory.clear, lambda where: memory.recall("x", where=where)):
            with pytest.raises(InvalidInputError, match=message):
                call(where=where)


def test_joins_nest_fifteen_deep(memory):
    assert ids(memory.records(where=nested(15))) == "a"
