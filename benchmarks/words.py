"""Names, search and classes beside what a user would do with the models themselves. It needs WordNet's database.

"The model" is SigLIP on every image, with our prompt. "Regression" is scikit-learn's logistic regression on the
baseline's vectors, at the better of C = 1 and 100 for each set.
"""

import argparse
import os
import re
import shutil
import tempfile
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score
from zict import File

import distcat
from benchmarks.accuracy import run_folder, sort
from benchmarks.data import SUITE, draw
from benchmarks.peers import class_tokens
from distcat.cluster.connection import local_client
from distcat.features.decoding import decode
from distcat.features.siglip import ImageTower
from distcat.features.siglip_model import prepare_tower
from distcat.settings import FeatureSettings
from distcat.vocabulary import of_words

MODEL = FeatureSettings().text_model
EACH = 5  # examples of a class
MEASURES = ("names", "search", "classes", "examples")


def model_scores(images: pd.DataFrame, keep: Path) -> pd.DataFrame:
    """Each image's cosine with each class's name. The vectors are kept, since no change to distcat moves them."""
    kept, tower = File(keep / "peers" / "siglip"), ImageTower(prepare_tower(MODEL, "image"))
    keys = {file: "/".join(file.parts[-3:]) for file in images["file"]}
    missing = [file for file, key in keys.items() if key not in kept]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        found = pool.map(lambda file: tower(decode(file.read_bytes(), tower.side).pixels).tobytes(), missing)
        kept.update(zip(map(keys.get, missing), found, strict=True))
    vectors, classes = (
        [np.frombuffer(kept[keys[file]], np.float32) for file in images["file"]],
        images["label"].unique(),
    )
    return pd.DataFrame(np.array(vectors) @ of_words(list(classes), MODEL).vectors.T, images.index, classes)


@cache
def synonyms(wordnet: Path) -> dict[str, set[str]]:
    found = defaultdict(set)
    for line in (wordnet / "data.noun").read_text().splitlines():
        if not line.startswith(" "):
            fields = line.split()
            lemmas = {plain(lemma) for lemma in fields[4 : 4 + 2 * int(fields[3], 16) : 2]}
            for lemma in lemmas:
                found[lemma] |= lemmas
    return found


def plain(name: str) -> str:
    return re.sub(r"[ _-]", "", name.lower()).removesuffix("s")


def names(run: distcat.Run, images: pd.DataFrame, wordnet: Path) -> dict[str, float]:
    """The share of categories whose commonest class, or a synonym, is among the first three names."""
    table = run.table().set_index("path").join(images["label"])
    hits = []
    for _, members in table.groupby("category"):
        label, first = plain(members["label"].mode()[0]), members.iloc[0]
        suggested = [re.sub(r" \d+$", "", first["name"]), *first["other_names"].split("; ")[:2]]
        hits.append(bool(({label} | synonyms(wordnet)[label]) & set(map(plain, suggested))))
    return {"names": np.mean(hits)}


def search(find: partial, images: pd.DataFrame, scores: pd.DataFrame) -> dict[str, float]:
    ours, theirs = [], []
    for label in scores:
        paths = [match["path"] for match in find(label, len(images))]
        is_wanted = images.loc[paths, "label"] == label
        ours.append(average_precision_score(is_wanted, -np.arange(len(paths))))
        theirs.append(average_precision_score(is_wanted, scores.loc[paths, label]))
    return {"search mAP": np.mean(ours), "the model's mAP": np.mean(theirs)}


def classified(run: distcat.Run, classify: partial, images: pd.DataFrame, **given: object) -> pd.Series:
    """Each image's class, or nothing."""
    classify(**given, to_label=0)
    table = run.table().set_index("path").loc[images.index]
    return table["name"].where(table["name_source"] == "user", "")


def by_names(found: partial, images: pd.DataFrame, scores: pd.DataFrame, seed: int) -> dict[str, float]:
    labels, classes = images["label"], sorted(images["label"].unique())
    row = {"by names": (found(classes=classes) == labels).mean(), "zero-shot": (scores.idxmax(axis=1) == labels).mean()}
    shuffled, kept_out, placed = np.random.default_rng(seed).permutation(classes).tolist(), [], []
    for half in shuffled[: len(classes) // 2], shuffled[len(classes) // 2 :]:
        given, is_listed = found(classes=half), labels.isin(half)
        kept_out.append((given[~is_listed] == "").mean())
        placed.append((given == labels)[is_listed].mean())
    return row | {"half: others out": np.mean(kept_out), "half: listed right": np.mean(placed)}


def by_examples(found: partial, classify: partial, images: pd.DataFrame, keep: Path, seed: int) -> dict[str, float]:
    """Accuracy on the images that are no examples. distcat chooses as many as are drawn, knowing no label."""
    labels, tokens = images["label"], class_tokens(images["file"].tolist(), keep / "peers")
    rows = []
    for number in range(3):
        drawn = labels.groupby(labels).sample(EACH, random_state=seed + number)
        is_drawn = labels.index.isin(drawn.index)
        row = {"by examples": (found(examples=drawn.to_dict()) == labels)[~is_drawn].mean()}
        for strength in 1, 100:
            fitted = LogisticRegression(C=strength, max_iter=1000).fit(tokens[is_drawn], labels[is_drawn])
            row[strength] = fitted.score(tokens[~is_drawn], labels[~is_drawn])
        rows.append(row)
    means = pd.DataFrame(rows).mean()
    chosen = labels[pd.read_csv(classify(to_label=EACH * labels.nunique())["to_label"])["path"]]
    by_chosen = (found(examples=chosen.to_dict()) == labels).drop(chosen.index).mean()
    return {"by examples": means["by examples"], "regression": max(means[1], means[100]), "by chosen": by_chosen}


def measure(name: str, asked: argparse.Namespace, client: object) -> dict[str, float]:
    pairs = draw(name, asked.seed)
    folder = run_folder(asked.keep, "default", name, pairs)
    if not folder.exists():
        sort(pairs, folder, "-k", len({label for _, label in pairs}))
    images = pd.read_csv(folder / "labels.csv", index_col="path").assign(file=[file for file, _ in pairs])
    with tempfile.TemporaryDirectory() as scratch:
        run, row = distcat.open_run(shutil.copytree(folder / "run", f"{scratch}/run")), {}
        find, classify = (partial(call, client=client, progress=False) for call in (run.search, run.classify))
        found = partial(classified, run, classify, images)
        if "names" in asked.measures:
            row |= names(run.name(client=client, progress=False), images, asked.wordnet)
        if "search" in asked.measures:
            row |= search(find, images, model_scores(images, asked.keep))
        if "classes" in asked.measures:
            row |= by_names(found, images, model_scores(images, asked.keep), asked.seed)
        if "examples" in asked.measures:
            row |= by_examples(found, classify, images, asked.keep, asked.seed)
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="*", default=[*SUITE, "caltech101-30"])
    parser.add_argument("--measures", nargs="+", choices=MEASURES, default=MEASURES)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--wordnet", type=Path, default=Path("/usr/share/wordnet"), help="Debian's wordnet-base")
    parser.add_argument("--keep", type=Path, help="as for `accuracy`, whose runs with k given it then uses")
    asked, rows = parser.parse_args(), {}
    with tempfile.TemporaryDirectory() as scratch, local_client(None) as client:
        asked.keep = (asked.keep or Path(scratch)).absolute()
        (asked.keep / "peers").mkdir(parents=True, exist_ok=True)
        for name in asked.sets:
            rows[name] = measure(name, asked, client)
            print(name, {key: round(float(value), 4) for key, value in rows[name].items()}, flush=True)
    table = pd.DataFrame(rows).T
    table.loc["mean"] = table.mean()
    print(table.round(3).to_string())


if __name__ == "__main__":
    main()
