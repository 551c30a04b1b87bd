"""The record of loss that lies beside a restored file, since a recipe leaves no room for it inside."""

import json
from typing import Any

from nextpix.convert import places
from nextpix.convert.content.nodes import Array, Source, reading
from nextpix.convert.content.stored_json import checked
from nextpix.convert.formats.format import FileSource
from nextpix.stores.loss import LOSS_ATTRIBUTE, Step

SUFFIX = ".nextpix-loss"


def beside(location: places.AnyPlace) -> Any:
    """A `Path`, or an `ObjectPath` for an object."""
    return places.with_suffix_added(places.place(str(location)), SUFFIX)


def to_bytes(losses: dict[str, list[Step]]) -> bytes:
    return json.dumps(losses, indent=1).encode() + b"\n"


def read_into(source: Source, location: str) -> None:
    if not isinstance(source, FileSource) or not places.is_file(location):
        return
    for path in {beside(location), beside(places.spelled_out(location, follow_links=True))}:
        if path.exists():
            with reading(str(path)), places.open_binary(str(path)) as file:
                losses = checked(dict[str, list], json.load(file))
            for name, steps in losses.items():
                if isinstance(array := source.nodes.get(name), Array):
                    array.attrs[LOSS_ATTRIBUTE] = json.dumps(steps)
