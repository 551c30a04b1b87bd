"""`python -m nextpix.train.ship`: add a model to `exported_models/`, with its card and index entry."""

import csv
import json
import shlex
from collections import defaultdict
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated

import portalocker
import typer

from nextpix.errors import SettingsError
from nextpix.format import models
from nextpix.format.models.shipped_names import FOLDER


def ship(
    path: Annotated[Path, typer.Argument(help="The .onnx file from `nextpix train`.")],
    name: Annotated[str, typer.Argument(help="The name that users will give.")],
    number: Annotated[int, typer.Option("--id", min=1, help="The small id that chunks will store.")],
    corpus: Annotated[Path, typer.Option(help="The folder that holds manifest.csv.")],
    command: Annotated[list[str], typer.Option(help="Each command that made the model, in order.")],
    about: Annotated[str, typer.Option(help="What the model is for, in a sentence or two.")],
    folder: Annotated[Path, typer.Option(help="Where shipped models are.")] = FOLDER,
) -> None:
    """Ship a model. Its card lists the corpus files that the commands name."""
    model = models.load(path)
    commands = [line.replace(str(corpus.absolute()), "corpus") for line in command]
    card = _card(name, model, about, commands, _sources(corpus, commands))
    with open(__file__, "rb") as lock:
        portalocker.lock(lock, portalocker.LOCK_EX)  # two at once would lose an entry of the index
        index = json.loads((folder / "index.json").read_bytes())
        for other, entry in index.items():
            if other != name and (entry["id"] == number or entry["sha256"] == model.sha256):
                raise SettingsError(f"{other} already has this id, or is this very model")
        index[name] = {"id": number, "sha256": model.sha256}
        by_id = dict(sorted(index.items(), key=lambda item: item[1]["id"]))
        _replace(folder / f"{name}.md", card.encode())
        _replace(folder / f"{name}.onnx", models.to_onnx(model))
        _replace(folder / "index.json", f"{json.dumps(by_id, indent=2)}\n".encode())


def _sources(corpus: Path, commands: list[str]) -> list[str]:
    """One table row for each licence and credit, with the sources under it."""
    words = [word.rstrip("/") for line in commands for word in shlex.split(line)]
    patterns = [word for word in words if word.startswith("corpus/")]
    groups = defaultdict(set)
    with (corpus / "manifest.csv").open(encoding="utf-8", newline="") as manifest:
        for row in csv.DictReader(manifest):
            places = [f"corpus/{row['split']}/{middle}{row['file']}" for middle in (f"{row['kind']}/", "")]
            place = next((at for at in places if (corpus / at.removeprefix("corpus/")).exists()), "")
            if any(fnmatchcase(place, word) or fnmatchcase(place, f"{word}/*") for word in patterns):
                if row["licence"] in ("", "not stated"):
                    raise SettingsError(f"the manifest states no licence for {place}; train without it")
                groups[row["licence"], row["credit"]].add(row["source"])
    if not groups:
        raise SettingsError(f"the commands name no file of {corpus / 'manifest.csv'}")
    rows = [("<br>".join(sorted(sources)), *terms) for terms, sources in sorted(groups.items())]
    return ["| " + " | ".join(cell.replace("|", r"\|") for cell in row) + " |" for row in rows]


def _card(name: str, model: models.Model, about: str, commands: list[str], sources: list[str]) -> str:
    lines = [
        f"# {name}\n\n{about}\n",
        f"- Role: {model.role}",
        f"- Stored numbers: {sum(tensor.size for tensor in model.tensors.values()):,}",
        f"- SHA-256 of its parameters and tensors: `{model.sha256}`",
        "\n## Made by\n\n```text",
        *commands,
        "```\n\nThe budget is a time, so a rerun gives a similar model with another hash.",
        "\n## Training data\n\nLicences and credits are as the corpus's manifest gives them.\n",
        "| source | licence | credit |\n|---|---|---|",
        *sources,
    ]
    return "\n".join(lines) + "\n"


def _replace(path: Path, content: bytes) -> None:
    draft = path.with_name(f".{path.name}.draft")
    draft.write_bytes(content)
    draft.replace(path)


if __name__ == "__main__":
    typer.run(ship)
