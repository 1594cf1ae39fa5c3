import socket
import ssl
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count

import chromadb
import httpx
import pytest
import trustme
from chromadb.api.models.Collection import Collection

from tests.stress import workers
from tests.support import free_port, new_database, texts
from tiered_memory import ALL_SCOPES, InvalidInputError, Settings, StorageError
from tiered_memory.store.control import Control


def test_what_one_worker_does_holds_for_the_others_next_recall(worker):
    one, other = worker(), worker()
    assert other.recall("tea") == []
    one.remember("green tea", id=1)
    assert texts(other.recall("tea")) == ["green tea"]
    one.update(1, text="black tea")
    assert texts(other.recall("tea")) == ["black tea"]
    one.remember([f"filler {n}" for n in range(150)])
    one.forget(1)
    assert (other.get(1), len(other.recall("filler 7", k=1)), len(list(other.records()))) == (None, 1, 150)
    one.conversation(session="s").record("hello", "hi")
    assert len(other.conversation(session="s").history()) == 2
    one.conversation(session="s").end()
    assert other.conversation(session="s").history() == []


def test_a_worker_fetches_only_what_changed(worker, monkeypatch):
    def counting(self, *args, **kwargs):
        page = get(self, *args, **kwargs)
        fetched.extend(text for text in page["documents"] or [] if text and text[0] != "[")
        return page

    one, other, get, fetched = worker(), worker(), Collection.get, []
    one.remember([f"fact {n}" for n in range(50)])
    other.recall("fact")
    one.remember("news")
    monkeypatch.setattr(Collection, "get", counting)
    other.recall("news")
    assert fetched == ["news"]


def test_racing_workers_lose_no_write_and_promote_once(worker):
    def race(memory):
        for _ in range(3):
            memory.remember("Lives in Porto", id="home", tier="short_term", importance=0.9)
        together.wait()
        return memory.consolidate().promoted

    team, together = [worker() for _ in range(4)], threading.Barrier(4)
    with ThreadPoolExecutor(4) as pool:
        assert sum(map(len, pool.map(race, team))) == 1
    assert [(record.reinforcements, record.tier) for record in worker().history("home")] == [(11, "semantic")]


def test_saving_a_use_neither_undoes_nor_revives_anothers_change(worker):
    one, other = worker(), worker()
    one.remember([{"text": "green tea", "id": 1}, {"text": "tea cups", "id": 2}])
    assert len(other.recall("tea")) == 2
    one.update(1, importance=0.9), one.forget(2)
    other.close()
    assert [(r.id, r.importance, r.access_count) for r in one.records()] == [("1", 0.9, 1)]


@pytest.mark.parametrize("scope", ["ana", ALL_SCOPES])
def test_scratch_is_not_promoted_into_a_scope_that_another_worker_cleared(worker, scope):
    one, other = worker(default_tier="working"), worker()
    one.remember("before", scope="ana", importance=0.9)
    other.clear(scope=scope)
    one.remember("after", scope="ana", importance=0.9)
    one.close()
    assert texts(other.records(scope="ana")) == ["after"]


def test_processes_on_few_scopes_neither_leak_nor_lose():
    log, faults = workers.run(processes=2, threads=3, scopes=3, seconds=1, restart=False)
    assert {action for action, _, _, outcome, *_ in log if outcome} >= {"recall", "remember"}
    assert faults == {"leaks": 0, "stale": 0, "losses": 0}


def test_workers_that_create_a_store_at_once_agree(worker, server, monkeypatch):
    def create_while_a_rival_does(*args):
        monkeypatch.undo()
        worker(settings=Settings(shards=3), **place).remember("the rival's", scope="ana")
        create(*args)

    place, create = {"database": new_database(server.url)}, Control.create
    monkeypatch.setattr(Control, "create", create_while_a_rival_does)
    assert texts(worker(settings=Settings(shards=None), **place).records(scope="ana")) == ["the rival's"]
    assert worker().stats() == {}


def test_a_first_read_ends_although_another_worker_forgets_before_each_request(worker, monkeypatch):
    def forget_then_get(self, *args, **kwargs):
        if threading.current_thread() is threading.main_thread():
            pool.submit(writer.forget, next(forgotten)).result()
        return get(self, *args, **kwargs)

    writer, reader, get, forgotten = worker(), worker(), Collection.get, count()
    writer.remember([{"text": f"fact {n}", "id": n} for n in range(350)], scope=None)
    with ThreadPoolExecutor(1) as pool, monkeypatch.context() as patch:
        patch.setattr(Collection, "get", forget_then_get)
        ids = [int(record.id) for record in reader.records()]
    assert ids == list(range(ids[0], 350))
    assert 0 < ids[0] < 20


def test_the_users_own_http_client_is_kept_fresh_too(worker, open_memory, server):
    own = open_memory(chromadb.HttpClient("127.0.0.1", server.port), namespace="own")
    assert own.recall("tea") == []
    worker(namespace="own").remember("green tea")
    assert texts(own.recall("tea")) == ["green tea"]


def test_a_server_that_is_down_or_silent_is_a_clear_error(open_memory):
    with pytest.raises(StorageError, match="Cannot reach"):
        open_memory(f"http://127.0.0.1:{free_port()}")
    with (
        socket.create_server(("127.0.0.1", 0)) as silent,
        pytest.raises(StorageError, match=r"timeout of 0\.2 s"),
    ):
        open_memory(f"http://127.0.0.1:{silent.getsockname()[1]}", settings=Settings(timeout=0.2))


@pytest.fixture
def gateway(server, tmp_path):
    """TLS and a token in front of the server. Gives its URL and its authority's certificate."""

    class Proxy(BaseHTTPRequestHandler):
        def forward(self):
            body = self.rfile.read(int(self.headers["Content-Length"] or 0))
            status, answer = 401, f"unknown token {self.headers['Authorization']}".encode()
            if self.headers["Authorization"] == "Bearer swordfish":
                headers = {"Content-Type": "application/json"}
                reply = upstream.request(self.command, self.path, content=body, headers=headers)
                status, answer = reply.status_code, reply.content
            self.send_response(status)
            self.end_headers()
            self.wfile.write(answer)

        do_GET = do_POST = forward

    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    with ThreadingHTTPServer(("127.0.0.1", 0), Proxy) as proxy, httpx.Client(base_url=server.url) as upstream:
        proxy.socket = context.wrap_socket(proxy.socket, server_side=True)
        threading.Thread(target=proxy.serve_forever).start()
        yield f"https://127.0.0.1:{proxy.server_port}", tmp_path / "ca.pem"
        proxy.shutdown()


def test_tls_and_tokens_work_and_the_token_is_never_shown(gateway, open_memory, caplog):
    url, certificate = gateway
    caplog.set_level("DEBUG")
    with open_memory(
        url, verify=certificate, headers={"Authorization": "Bearer swordfish"}, namespace="tls"
    ) as memory:
        memory.remember("green tea", tier="semantic")
        assert texts(memory.recall("tea")) == ["green tea"]
    with pytest.raises(StorageError, match="CERTIFICATE"):
        open_memory(url, headers={"Authorization": "Bearer swordfish"})
    with pytest.raises(StorageError, match="unknown token") as wrong:
        open_memory(url, verify=certificate, headers={"Authorization": "Bearer " + "swordfish" * 2})
    with pytest.raises(InvalidInputError, match="headers=") as in_url:
        open_memory(url.replace("//", "//ana:swordfish@"))
    shown = [repr(memory), caplog.text, str(in_url.value), str(wrong.value), str(wrong.value.__cause__)]
    assert "swordfish" not in "".join(shown)
