"""Fine-tunes the base model's layers to mark messages, compare statements and judge topics."""

import argparse
import math
import random
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from safetensors.numpy import load_file, save_file
from torch.nn import functional

from tiered_memory.models import encoder
from tiered_memory.reading import network as net
from tiered_memory.reading.subjects import SUBJECTS
from training.corpus import Corpus
from training.graph import EPSILON, HEADS

EPOCHS, RATE, HEAD_RATE, DROPOUT, BATCH_TOKENS = 4, 4e-4, 4e-3, 0.1, 900
HALFWAY_GAIN, WORDS_GAIN = 3.0, 4.0  # which bring these to the size of the last states
GAINS = torch.tensor([1, HALFWAY_GAIN, WORDS_GAIN]).repeat_interleave(encoder.WIDTH)
UNKNOWN = -100
KIND_OF = dict(zip((None, "F", "T", "I", "W", "S", "X", "XP", "XA", "P"), range(len(net.KINDS)), strict=True))
# Files that mark only kinds do not tell these apart.
VAGUE = {None: (None, "S", "P"), "I": ("I", "W"), "X": ("X", "XP", "XA")}


class Example(NamedTuple):
    ids: list
    roles: list
    label: int = UNKNOWN  # of a pair
    kinds: np.ndarray | None = None  # for each token, those that would be right
    details: np.ndarray | None = None  # and whether it opens, its part, subject, question and days


class Network(torch.nn.Module):
    """What training/graph.py writes, in torch."""

    def __init__(self):
        super().__init__()
        weights = encoder.base().weights()
        # The base's last layer makes all tokens alike, as suits an embedding. Ours starts by doing little.
        for name, weight in weights.items():
            if name.startswith(f"{encoder.LAYERS - 1}.") and weight.shape[0] == encoder.WIDTH:
                weights[name] = (
                    0.1 * weight if weight.ndim == 2 else np.full_like(weight, name.endswith("weight"))
                )
        self.layers = torch.nn.ParameterDict(
            {n.replace(".", "/"): torch.tensor(w) for n, w in weights.items()}
        )
        self.roles = torch.nn.Parameter(0.01 * torch.randn(net.ROLES, encoder.WIDTH))
        self.head = torch.nn.Linear(3 * encoder.WIDTH, net.ABOUT.stop)

    def forward(self, batch):
        """Each token's scores, and which tokens are not padding."""
        ids, roles = (_padded([getattr(each, name) for each in batch], 0) for name in ("ids", "roles"))
        real = _padded([[True] * len(each.ids) for each in batch], False)
        words, places = map(
            torch.tensor, (encoder.base().words(ids.numpy()), encoder.base().places[: ids.shape[1]])
        )
        x = halfway = self._dropped(self._norm("norm", words + places + self.roles[roles]))
        for layer in range(encoder.LAYERS):
            parts = self._dense(f"{layer}/attend", x).unflatten(-1, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
            attended = functional.scaled_dot_product_attention(*parts, real[:, None, None])
            merged = self._dense(f"{layer}/merge", attended.transpose(1, 2).flatten(2))
            x = self._norm(f"{layer}/attended", x + merged)
            inner = functional.gelu(self._dense(f"{layer}/widen", x))
            x = self._norm(f"{layer}/done", x + self._dropped(self._dense(f"{layer}/narrow", inner)))
            halfway = x if layer + 1 == encoder.LAYERS // 2 else halfway
        earlier = torch.cat([halfway * HALFWAY_GAIN, words * WORDS_GAIN], -1)
        return self.head(torch.cat([x, self._dropped(earlier)], -1)), real

    def load(self):
        """What `save` wrote, as nearly as its bytes allow."""
        saved = {name: torch.tensor(weight) for name, weight in load_file(net.LAYERS_FILE).items()}
        state = {
            "roles": saved["roles"],
            "head.weight": saved["head"].T / GAINS,
            "head.bias": saved["head_bias"],
        }
        for key in self.layers:
            weight = saved[name := key.replace("/", ".")]
            if weight.ndim == 2:
                weight = weight.T * saved[name.replace(".weight", ".scale")][:, None]
                weight *= saved[name.replace("widen.weight", "damping")] if "widen" in name else 1
            state[f"layers.{key}"] = weight
        self.load_state_dict(state)

    def save(self):
        weights = {name.replace("/", "."): w.detach().numpy() for name, w in self.layers.items()}
        own = {"roles": self.roles, "head": (self.head.weight * GAINS).T, "head_bias": self.head.bias}
        own = {name: weight.detach().contiguous().numpy() for name, weight in own.items()}
        save_file(encoder.quantised(weights) | own, net.LAYERS_FILE)

    def _dense(self, name, x):
        return functional.linear(x, self.layers[f"{name}/weight"], self.layers[f"{name}/bias"])

    def _norm(self, name, x):
        gain, bias = self.layers[f"{name}/weight"], self.layers[f"{name}/bias"]
        return functional.layer_norm(x, gain.shape, gain, bias, EPSILON)

    def _dropped(self, x):
        return functional.dropout(x, DROPOUT, self.training)


def marked(message):
    ids, spans = (part[: net.WINDOW] for part in encoder.base().tokens(net.with_visible_lines(message.text)))
    joined, roles = net.joined(net.READ, _ids(message.before)[-net.CONTEXT :], ids)
    kinds = np.zeros((len(joined), len(net.KINDS)), bool)
    details = np.full((len(joined), 5), UNKNOWN, np.float32)
    owners = [(piece, offset) for piece in message.pieces for offset in range(len(piece.text))]
    previous = None
    for at, (start, end) in enumerate(spans, len(joined) - len(ids) - 1):
        piece, offset = owners[max(end - 1, 0)]
        right = (piece.mark,) if message.is_detailed else VAGUE.get(piece.mark, (piece.mark,))
        kinds[at, [KIND_OF[mark] for mark in right]] = True
        if piece.mark:
            details[at, 0] = piece is not previous
        if piece.mark and message.is_detailed:
            first = offset + 1 - (end - start)
            part = next((part for low, high, part in piece.parts if first < high and low <= offset), "none")
            details[at, 1] = net.PARTS.index(part)
        if piece.subject:
            details[at, 2:] = SUBJECTS.index(piece.subject), piece.needs_question, piece.days or UNKNOWN
        previous = piece
    return Example(joined, roles, kinds=kinds, details=details)


def paired(task, first, second, label):
    return Example(*net.joined(task, _ids(first)[: net.CONTEXT], _ids(second)[: net.WINDOW]), label)


def marking_loss(scores, batch):
    kinds, details = _padded([e.kinds for e in batch], False), _padded([e.details for e in batch], UNKNOWN)
    opens, part, subject, asked, days = details.unbind(-1)

    def mean(known, loss):
        """Each message counts about the same, whatever its length."""
        counts = known.sum(1, keepdim=True).expand_as(known)[known]
        return (loss / (counts + 2)).sum() / len(batch)

    def choice(columns, wanted):
        known = wanted >= 0
        return mean(
            known, functional.cross_entropy(scores[known][:, columns], wanted[known].long(), reduction="none")
        )

    def flag(columns, wanted):
        known = wanted >= 0
        found = scores[known][:, columns.start]
        return mean(
            known, functional.binary_cross_entropy_with_logits(found, wanted[known], reduction="none")
        )

    read, timed = kinds.any(-1), days > 0
    right = scores[read][:, net.KIND].log_softmax(-1).masked_fill(~kinds[read], -1e4).logsumexp(-1)
    lasting = functional.huber_loss(scores[timed][:, net.LOG_DAYS.start], days[timed].log(), reduction="none")
    return (
        2 * mean(read, -right)
        + flag(net.OPENS, opens)
        + 0.7 * choice(net.PART, part)
        + 0.6 * choice(net.SUBJECT, subject)
        + 0.5 * flag(net.NEEDS_QUESTION, asked)
        + mean(timed, lasting)
    )


def loss_of(network, task, batch):
    scores, real = network(batch)
    scores = scores.float()
    if task == net.READ:
        return marking_loss(scores, batch)
    means = (scores * real[..., None]).sum(1) / real.sum(1, keepdim=True)
    labels = torch.tensor([each.label for each in batch])
    if task == net.COMPARE:
        return functional.cross_entropy(means[:, net.RELATION], labels, label_smoothing=0.02)
    return functional.binary_cross_entropy_with_logits(means[:, net.ABOUT.start], labels.float())


def batches(corpus, chance):
    """One epoch. A batch is of one task, and of about one length."""
    found = []
    for task, examples in {
        net.READ: map(marked, corpus.messages()),
        net.COMPARE: (paired(net.COMPARE, a, b, "BRS".index(mark)) for mark, a, b in corpus.pairs()),
        net.CONCERNS: (paired(net.CONCERNS, a, b, int(is_meant)) for a, b, is_meant in corpus.topics()),
    }.items():
        batch = []
        for example in sorted(examples, key=lambda example: len(example.ids) + 2 * chance.random()):
            batch.append(example)
            if len(batch) * len(example.ids) >= BATCH_TOKENS * (1 + len(example.ids) / 100):
                found.append((task, batch))
                batch = []
    return chance.sample(found, len(found))


def train(corpus, epochs, *, resumes):
    torch.manual_seed(0)
    torch.set_flush_denormal(True)
    network, chance, started = Network(), random.Random(0), time.monotonic()
    if resumes:
        network.load()
    steps = [batch for _ in range(epochs) for batch in batches(corpus, chance)]
    groups = [{"params": [*network.layers.values(), network.roles]}, {"params": network.head.parameters()}]
    optimiser = torch.optim.AdamW(groups, betas=(0.9, 0.98), fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimiser,
        [rate / (2 if resumes else 1) for rate in (RATE, HEAD_RATE)],
        len(steps),
        pct_start=0.06,
        anneal_strategy="linear",
        cycle_momentum=False,
    )
    losses = dict.fromkeys(net.TASKS, 1.0)
    for step, (task, batch) in enumerate(steps, 1):
        with torch.autocast("cpu", enabled=torch.cpu._is_avx512_bf16_supported()):  # a third faster
            loss = loss_of(network, task, batch)
        loss.backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 1)
        optimiser.step(), schedule.step(), optimiser.zero_grad()
        losses[task] += 0.05 * (loss.item() - losses[task])
        if step % math.ceil(len(steps) / 20) == 0:
            minutes = (time.monotonic() - started) / 60
            print(
                f"{step} of {len(steps)}, {minutes:.0f} min:",
                *(f"{x:.3f}" for x in losses.values()),
                flush=True,
            )
    return network


def _ids(text):
    return encoder.base().ids(net.with_visible_lines(text.strip()))


def _padded(rows, filler):
    return torch.nn.utils.rnn.pad_sequence([torch.as_tensor(row) for row in rows], True, filler)


if __name__ == "__main__":
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("--folder", type=Path, default="../shared/data", help="where the public data is")
    options.add_argument(
        "--add",
        type=Path,
        nargs="+",
        default=(),
        help="new files of examples: go on from the shipped weights",
    )
    args = options.parse_args()
    train(Corpus(args.folder, args.add), 1 if args.add else EPOCHS, resumes=bool(args.add)).save()
