"""Our reader: the base model's layers, fine-tuned to mark a message and to compare two texts."""

from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from typing import Final

import numpy as np
from safetensors.numpy import load_file

from tiered_memory.entry import Statement, Vectors
from tiered_memory.models.encoder import WIDTH, Layers, Tokens, base
from tiered_memory.models.hub import Lazy
from tiered_memory.reading import network as net
from tiered_memory.reading.reader import Comparison, Needs, Reading
from tiered_memory.reading.statements import question_in, statements
from tiered_memory.reading.subjects import SUBJECTS, likeliest
from tiered_memory.text.passages import sentences
from tiered_memory.text.quoting import body_start, without_quotations

MOST_READ: Final = 20_000  # characters of a message. Of a longer one, half as many at each end.
_MOST_BEFORE: Final = 400
_LONGEST_ANSWER: Final = 8  # tokens. So few are read with the question alone, or the rest would drown them.
_MOST_COMPARED: Final = 1_000


class _Network:
    def __init__(self) -> None:
        tensors = load_file(net.LAYERS_FILE)
        self._roles, head, self._bias = (tensors.pop(name) for name in ("roles", "head", "head_bias"))
        self._layers, self._head = Layers(tensors), np.asfortranarray(head)

    def __call__(self, task: int, first: Sequence[int], second: Sequence[int]) -> Vectors:
        """Each token's scores."""
        ids, roles = net.joined(task, first[-net.CONTEXT :], second[: net.WINDOW])
        words = base().words(ids)
        halfway, last = self._layers(words + base().places[: len(ids)] + self._roles[roles])
        return _dense(np.hstack([last, halfway, words]), self._head, self._bias)


_network: Final = Lazy(_Network)
_heads: Final = Lazy(lambda: {n: w.astype(np.float32, "F") for n, w in load_file(net.HEADS_FILE).items()})


class TrainedReader:
    """The default `Reader`. Its models load on first use, once for the process."""

    def read(self, message: str, before: str) -> Reading:
        half = MOST_READ // 2
        if len(message) > MOST_READ:
            ends = self.read(message[:half], before), self.read(message[-half:], "")
            return (*ends[0], *(said.moved(len(message) - half) for said in ends[1]))
        own = without_quotations(message)
        own = own[body_start(own) :].strip().rjust(len(own.rstrip()))
        tokens = base().tokens(net.with_visible_lines(own))
        is_answer = before.strip() and len(tokens.ids) <= _LONGEST_ANSWER
        context, scores = _ids(question_in(before) if is_answer else before[-_MOST_BEFORE:]), []
        for window in _windows(own, tokens):
            ids = tokens.ids[window]
            scores.append(_network()(net.READ, context, ids)[-len(ids) - 1 : -1])
            # The opening often says what the rest is, such as a letter to be translated.
            context = tokens.ids[: net.CONTEXT // 2] + ids[-net.CONTEXT // 2 :]
        found = statements(own, before, tokens.spans, np.concatenate(scores)) if scores else ()
        return tuple(self._with_subjects(said, message) for said in found)

    def compare(self, earlier: str, later: str) -> Comparison:
        scores = _network()(net.COMPARE, _ids(earlier)[: net.CONTEXT], _ids(later)).mean(0)
        _, replaces, repeats = net.softmax(scores[net.RELATION]).tolist()
        return Comparison(replaces, repeats)

    def concerns(self, topic: str, text: str) -> float:
        return float(net.sigmoid(_heads()["signs"] @ self.signs(topic, text)))

    def signs(self, topic: str, text: str) -> Vectors:
        """What speaks for a text being on a topic. The base knows more words than the examples teach."""
        judged = _network()(net.CONCERNS, _ids(topic)[: net.CONTEXT], _ids(text)).mean(0)[net.ABOUT.start]
        pair = np.array([base().summary(topic), base().summary(text)])
        matters = _dense(pair, _heads()["matter"], _heads()["matter_bias"])
        cosines = (a @ b / np.sqrt(a @ a * (b @ b)) for a, b in (pair[:, :WIDTH], matters))
        return np.array([1, judged, *cosines], np.float32)

    def needs(self, request: str) -> Needs:
        scores = _from_base(request)
        none, chat, me, past, follow, _, out = net.softmax(scores[net.PURPOSE]).tolist()
        needed = dict(zip(SUBJECTS, net.sigmoid(scores[net.NEEDED]).tolist(), strict=True))
        return Needs(needed, 1 - none - chat, out, me, chat, past, follow)

    def subjects(self, note: str) -> Mapping[str, float]:
        return dict(zip(SUBJECTS, net.softmax(_from_base(note)[net.NOTED]).tolist(), strict=True))

    def _with_subjects(self, said: Statement, message: str) -> Statement:
        """The network saw the fact in its context, and the base sees it alone. Together they err less."""
        if not said.subjects:
            return said
        alone = self.subjects(f"{said.question} {message[said.start : said.end]}".strip())
        return said._replace(subjects=likeliest({name: (p + alone[name]) / 2 for name, p in said.subjects}))


def _ids(text: str) -> list[int]:
    return base().ids(net.with_visible_lines(text[:_MOST_COMPARED].strip()))


def _from_base(text: str) -> Vectors:
    """The default embedder has just made this pass, so these scores cost next to nothing."""
    heads = _heads()
    hidden = np.maximum(_dense(base().summary(text), heads["hidden"], heads["hidden_bias"]), 0)
    return _dense(hidden, heads["head"], heads["head_bias"])


def _dense(inputs: Vectors, matrix: Vectors, bias: Vectors) -> Vectors:
    """Column by column, since a product of matrices wakes BLAS's threads, which then spin on every core."""
    return np.vecdot(inputs[..., None, :], matrix.T) + bias  # type: ignore[no-any-return]


def _windows(text: str, tokens: Tokens) -> Iterator[slice]:
    """Runs of whole sentences that the network can read at once."""
    ends = [end for _, end in tokens.spans]
    cuts = [bisect_right(ends, end) for _, end in sentences(text, (0, len(text)))]
    start = 0
    while start < len(ends):
        stop = min(start + net.WINDOW, len(ends))
        if stop < len(ends) and (at := bisect_right(cuts, stop)) and cuts[at - 1] > start + net.WINDOW // 4:
            stop = cuts[at - 1]
        yield slice(start, stop)
        start = stop
