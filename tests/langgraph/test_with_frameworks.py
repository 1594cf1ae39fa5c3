"""The store under the libraries that people use it with."""

import json

from deepagents import create_deep_agent
from deepagents.backends import StoreBackend
from langchain.agents import create_agent
from langmem import create_manage_memory_tool, create_search_memory_tool

from langchain_tiered_memory import TieredMemoryStore
from tests.adapters.models import Call, LangChainModel, Script


async def test_langmems_tools_keep_and_find_each_users_memories(open_memory):
    store, namespace = TieredMemoryStore(open_memory(embedder=None)), ("memories", "{user}")
    tools = [create_manage_memory_tool(namespace), create_search_memory_tool(namespace)]

    async def call(user, tool, **arguments):
        agent = create_agent(LangChainModel(Script(Call(tool, arguments))), tools, store=store)
        state = await agent.ainvoke({"messages": ["hi"]}, {"configurable": {"user": user}})
        return state["messages"][-2].content

    async def search(user, query):
        return [
            item["value"]["content"] for item in json.loads(await call(user, "search_memory", query=query))
        ]

    id = (await call("ana", "manage_memory", content="Works as a nurse")).split()[-1]
    await call("ana", "manage_memory", content="Is allergic to shellfish")
    await call("ben", "manage_memory", content="Is vegan")
    assert await search("ana", "dietary restrictions") == ["Is allergic to shellfish", "Works as a nurse"]
    await call("ana", "manage_memory", action="update", id=id, content="Works as a pilot")
    assert await search("ana", "job") == ["Works as a pilot", "Is allergic to shellfish"]
    await call("ana", "manage_memory", action="delete", id=id)
    assert await search("ana", "job") == ["Is allergic to shellfish"]


def test_a_deep_agents_files_outlive_its_process(open_memory, folder):
    def namespace(runtime):
        return ("files", "ana")

    with open_memory(folder) as memory:
        script = Script(
            Call("write_file", {"file_path": "/notes/trip.md", "content": "Fly to Porto\nPack boots\n"}),
            Call("edit_file", {"file_path": "/notes/trip.md", "old_string": "Porto", "new_string": "Graz"}),
        )
        backend, store = StoreBackend(namespace=namespace), TieredMemoryStore(memory)
        create_deep_agent(LangChainModel(script), backend=backend, store=store).invoke({"messages": ["plan"]})

    store = TieredMemoryStore(open_memory(folder))
    files = StoreBackend(namespace=namespace, store=store)
    uploads = [("/logo.png", bytes(range(256)) * 20), ("/empty.txt", b"")]
    files.upload_files(uploads)
    assert [file.content for file in files.download_files([path for path, _ in uploads])] == [
        c for _, c in uploads
    ]
    assert [entry["path"] for entry in files.ls("/").entries] == ["/empty.txt", "/logo.png", "/notes/"]
    assert [match["text"] for match in files.grep("Fly").matches] == ["Fly to Graz"]
    assert [item.key for item in store.search(("files",), query="boots")] == ["/notes/trip.md"]
    files.delete("/notes")
    assert files.read("/notes/trip.md").error
