"""Near copies, and the comparison of all with all that dedup is held against."""

import json
import random
from collections import Counter, defaultdict

from support.texts import sentences


def with_copies(texts, seed=0, share=0.5):
    """Some texts again, each with up to a twentieth of its characters replaced, in a random order."""
    rng, found = random.Random(seed), list(texts)
    for text in rng.sample(texts, int(share * len(texts))):
        characters = list(text)
        for place in rng.sample(range(len(text)), int(len(text) * rng.random() ** 3 / 20)):
            characters[place] = rng.choice(text)
        found.append("".join(characters))
    rng.shuffle(found)
    return found


def made_up(count):
    return with_copies(sentences(count, most=200))


def runs_of(ids, length=5):
    return {tuple(ids[at : at + length]) for at in range(len(ids) - length + 1)} or {tuple(ids)}


def similar_pairs(sequences, threshold):
    """For each sequence, its Jaccard index with each earlier one that reaches the threshold."""
    holders, sets, found = defaultdict(list), list(map(runs_of, sequences)), []
    for number, own in enumerate(sets):
        shared = Counter(other for run in own for other in holders[run])
        indices = {other: count / (len(own) + len(sets[other]) - count) for other, count in shared.items()}
        found.append({other: index for other, index in indices.items() if index >= threshold})
        for run in own:
            holders[run].append(number)
    return found


def removals(data):
    """By record: the record that it matched, and their similarity."""
    lines = map(json.loads, (data.path / "duplicates.jsonl").read_text().splitlines())
    return {line["origin"][1]: (line["matched"][1], line["similarity"]) for line in lines}


def origins(data):
    return [data.origin(row)[1] for row in range(len(data))]


def listed(data, name="duplicates.jsonl"):
    return list(map(json.loads, (data.path / name).read_text().splitlines()))


def chat(*texts, system=None):
    """A record of turns that alternate between the user and the assistant."""
    turns = [{"role": ("user", "assistant")[at % 2], "content": text} for at, text in enumerate(texts)]
    return {"messages": ([{"role": "system", "content": system}] if system else []) + turns}


def prose(seed, count):
    """So many made-up words, of which no two seeds share a run."""
    rng = random.Random(seed)
    return " ".join("".join(rng.choices("bdfgklmnprst", k=2)).join(rng.choices("aeiou", k=2)) for _ in range(count))
