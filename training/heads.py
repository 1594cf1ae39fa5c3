"""Fits the heads that read a request or a note from the base model's own pass, which stays as it is.

One of them places texts on the same matter near each other. Last, this weighs the signs that a text is on a
topic, using the users that nothing was trained on.
"""

import argparse
import random
from pathlib import Path

import numpy as np
import torch
from safetensors.numpy import save_file
from torch.nn import functional

from tiered_memory.models import encoder
from tiered_memory.reading import network as net
from tiered_memory.reading.subjects import SUBJECTS
from tiered_memory.reading.trained import TrainedReader
from training import marks
from training.corpus import Corpus, is_held_out, rows_in
from training.ranking.fitting import logistic

HIDDEN, STEPS, BATCH = 384, 2_500, 256
MATTER_WIDTH, MATTER_STEPS, SHARPNESS = 192, 1_000, 10
PARTIAL = "one-need.txt"  # it names one subject that each request needs, and there may be others


def summaries(texts):
    return torch.tensor(np.array([encoder.base().summary(text) for text in texts]))


def requests():
    """Their summaries, purposes and needs, how much each need counts, and which are held out."""
    partial = set(marks.lines(marks.EXAMPLES / "requests" / PARTIAL))
    rows = rows_in("requests")
    read = list(map(marks.request, rows))
    needs, counts = torch.zeros(2, len(rows), len(SUBJECTS))
    for number, (row, (_, purpose, subjects)) in enumerate(zip(rows, read, strict=True)):
        counts[number] = 0.3 if row in partial or purpose in ("me", "past", "follow") else 1
        for place, subject in enumerate(subjects):
            needs[number, SUBJECTS.index(subject)] = 1
            counts[number, SUBJECTS.index(subject)] = 1 + 1 / (1 + place)
    purposes = torch.tensor([net.PURPOSES.index(purpose) for _, purpose, _ in read])
    # That file calls a text for others the user's own.
    allowed = functional.one_hot(purposes).bool()
    allowed[[row in partial for row in rows], net.PURPOSES.index("out")] = True
    held_out = torch.tensor([is_held_out(text) for text, _, _ in read])
    return summaries(text for text, _, _ in read), allowed, needs, counts, held_out


def notes(corpus):
    rows = [row.split(" | ", 1) for row in marks.lines(marks.EXAMPLES / "notes.txt")]
    rows += [(piece.subject, text) for text, piece, _ in corpus.facts]
    chance = random.Random(0)
    for slot in corpus.slots:
        frames = slot.holds + slot.changed + slot.ended
        rows += [(slot.subject, chance.choice(frames).replace("{}", value)) for value in slot.values]
        rows += [(slot.subject, topic) for topic in slot.topics]
    subjects = torch.tensor([SUBJECTS.index(subject) for subject, _ in rows])
    return (
        summaries(text for _, text in rows),
        subjects,
        torch.tensor([is_held_out(text) for _, text in rows]),
    )


def train(asked, noted):
    (inputs, purposes, needs, counts, held_out), (facts, subjects, held_out_facts) = asked, noted
    torch.manual_seed(0)
    everything = torch.cat([inputs, facts])
    centre, spread = everything.mean(0), everything.std(0)
    inputs, facts = (inputs - centre) / spread, (facts - centre) / spread
    hidden, head = torch.nn.Linear(inputs.shape[1], HIDDEN), torch.nn.Linear(HIDDEN, net.NOTED.stop)
    network = torch.nn.Sequential(torch.nn.Dropout(0.4), hidden, torch.nn.ReLU(), torch.nn.Dropout(0.4), head)
    optimiser = torch.optim.AdamW(network.parameters(), weight_decay=0.3)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 2e-3, STEPS)

    def losses(rows, fact_rows):
        scores = network(inputs[rows])
        right = scores[:, net.PURPOSE].log_softmax(-1).masked_fill(~purposes[rows], -1e4).logsumexp(-1)
        needed = functional.binary_cross_entropy_with_logits(scores[:, net.NEEDED], needs[rows], counts[rows])
        subject = functional.cross_entropy(network(facts[fact_rows])[:, net.NOTED], subjects[fact_rows])
        return torch.stack([-right.mean(), 25 * needed, 0.5 * subject])

    for _ in range(STEPS):
        losses(
            *(torch.multinomial((~out).float(), BATCH) for out in (held_out, held_out_facts))
        ).sum().backward()
        optimiser.step(), schedule.step(), optimiser.zero_grad()
    network.eval()
    print("Held-out losses for purposes, needs and notes:", losses(held_out, held_out_facts).tolist())
    matrix = hidden.weight / spread
    weights = {
        "hidden": matrix.T,
        "hidden_bias": hidden.bias - matrix @ centre,
        "head": head.weight.T,
        "head_bias": head.bias,
    }
    return _stored(weights)


def train_matters(matters):
    """By contrast: in a batch of pairs, each topic or text must pick out the text that it goes with."""
    torch.manual_seed(0)
    row = {text: number for number, text in enumerate(sorted({text for own in matters for text in own}))}
    inputs, chance = summaries(row), random.Random(0)
    centre, spread = inputs.mean(0), inputs.std(0)
    inputs, layer = (inputs - centre) / spread, torch.nn.Linear(inputs.shape[1], MATTER_WIDTH, bias=False)
    optimiser = torch.optim.AdamW(layer.parameters(), weight_decay=0.1)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 2e-3, MATTER_STEPS)

    def placed(texts):
        return functional.normalize(layer(functional.dropout(inputs[[row[text] for text in texts]], 0.3)))

    for _ in range(MATTER_STEPS):
        batch = chance.choices(matters, [len(own) ** 0.5 for own in matters], k=BATCH)
        firsts = placed(own[0] if chance.random() < 0.7 else chance.choice(own) for own in batch)
        scores = SHARPNESS * firsts @ placed(chance.choice(own[1:]) for own in batch).T
        sum(functional.cross_entropy(each, torch.arange(BATCH)) for each in (scores, scores.T)).backward()
        optimiser.step(), schedule.step(), optimiser.zero_grad()
    matrix = layer.weight / spread
    return _stored({"matter": matrix.T, "matter_bias": -matrix @ centre})


def _stored(weights):
    return {name: weight.detach().half().contiguous().numpy() for name, weight in weights.items()}


def weigh_signs(corpus):
    reader, chance = TrainedReader(), random.Random(0)
    cases = [
        (topic, text, number in about)
        for said, topic, about in corpus.held_out_topics
        for number, text in said.items()
    ]
    cases += [(topic, chance.choice(corpus.impersonal), False) for _, topic, _ in corpus.held_out_topics]
    signs = np.array([reader.signs(topic, text) for topic, text, _ in cases])
    labels = np.array([is_meant for _, _, is_meant in cases])
    return logistic(signs, labels, np.ones(len(labels)), 0.01).astype(np.float32)


if __name__ == "__main__":
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("--folder", type=Path, default="../shared/data", help="where the public data is")
    corpus = Corpus(options.parse_args().folder)
    save_file(weights := train(requests(), notes(corpus)) | train_matters(corpus.matters()), net.HEADS_FILE)
    save_file(weights | {"signs": weigh_signs(corpus)}, net.HEADS_FILE)
