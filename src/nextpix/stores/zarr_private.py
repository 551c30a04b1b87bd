"""All that nextpix knows of zarr-python's private side, from 2.18 on.

zarr tells a codec neither its neighbours nor whether an array is new, so these are read from the call stack.
Each answer needs positive evidence. Where zarr changes there is none, and the codecs then round nothing.
"""

import sys
from collections.abc import Coroutine, Iterable, Iterator, Mapping
from dataclasses import dataclass
from types import FrameType
from typing import Any, TypeVar

from nextpix.grid import Shape
from nextpix.runtime.imports import on_demand
from nextpix.stores.creation import frames_of

_Result = TypeVar("_Result")

# The innermost of these functions says what zarr is doing.
_CREATING = {"init_array", "_create_v2", "_create_v3"}
_CONTINUING = {
    *("resize", "_resize", "update_shape", "_flush_metadata_nosync"),  # rewriting an array's metadata
    *("update_attributes", "_update_attributes", "update_attributes_async", "_store_repaired_document"),
    *("ConsolidatedMetadata.to_dict", "create_hierarchy", "create_nodes"),  # copying it whole
    *("create_codec_pipeline", "_get_inner_pipeline", "_get_inner_chunk_transform"),  # preparing to code
    *("__eq__", "__hash__"),  # storing nothing
}
_SHOWING = {"to_dict", "to_buffer_dict"}
_FORMAT_2_DOCUMENT = "ArrayV2Metadata.to_dict"
_FORMAT_3_METADATA = "ArrayV3Metadata.__init__"


@dataclass(frozen=True)
class ZarrCall:
    """What zarr is doing as it calls a codec. If it neither creates nor continues, that is unknown."""

    frames: list[FrameType]  # zarr's own, innermost first; none if the call is not from zarr
    creates: bool  # it makes a new array
    continues: bool  # it works on the array that has the codec already, or only shows its metadata

    @classmethod
    def now(cls) -> "ZarrCall":
        frames = frames_of("zarr")
        for frame in frames:
            names = {frame.f_code.co_name, frame.f_code.co_qualname}
            if names & _CREATING or names & _CONTINUING:
                return cls(frames, bool(names & _CREATING), bool(names & _CONTINUING))
        return cls(frames, False, all(frame.f_code.co_name in _SHOWING for frame in frames))

    def _variables(self, function: str) -> Mapping[str, Any]:
        return next((frame.f_locals for frame in self.frames if frame.f_code.co_qualname == function), {})

    def format_2_fields(self) -> Mapping[str, Any]:
        """The array's metadata; empty if unknown."""
        metadata = self._variables(_FORMAT_2_DOCUMENT).get("self")
        candidates = (
            getattr(metadata, "__dict__", {}),
            self._variables("ArrayV2Metadata.__init__"),
            self._variables("_init_array_metadata"),  # these two are zarr-python 2's
            self._variables("Array._load_metadata_nosync").get("meta", {}),
        )
        return next((fields for fields in candidates if "filters" in fields and "compressor" in fields), {})

    def format_2_chain(self) -> list[Any]:
        """The array's filters and its compressor, as codecs or configurations; empty if unknown."""
        fields = self.format_2_fields()
        filters = fields.get("filters") or ()
        chain = [*(filters if isinstance(filters, list | tuple) else [filters]), fields.get("compressor")]
        return [codec for codec in chain if codec is not None]

    def is_filtered_view(self) -> bool:
        """zarr-python 2 can write through a view that puts further filters in front of the array's codecs."""
        array = self._variables("Array._encode_chunk").get("self")
        return array is not None and array.is_view and bool(array.filters)

    def format_3_chain(self) -> list[Mapping[str, Any]]:
        """The configurations of the array's codecs, with a shard's in its place; empty if unknown."""
        return list(_unsharded(self._variables(_FORMAT_3_METADATA).get("codecs", ())))

    def new_grid(self, evolved_for: Shape) -> tuple[Shape, Shape, bool] | None:
        """A new format 3 array's shape and regular chunks, and whether zarr guessed those."""
        metadata = self._variables(_FORMAT_3_METADATA)
        # Inside a shard, a codec is evolved for the chunk's shape; otherwise for the array's.
        in_shard = self._variables("ShardingCodec.evolve_from_array_spec")
        chunks = evolved_for if in_shard else getattr(metadata.get("chunk_grid"), "chunk_shape", None)
        asked = self._variables("init_array").get("chunks")
        is_guess = isinstance(asked, str) and asked == "auto"
        return (metadata["shape"], chunks, is_guess) if chunks and "shape" in metadata else None

    def substitute(self, old: Any, new: Any) -> bool:
        """Give the format 2 array being created `new` for the codec `old`. False if that was not possible.

        zarr-python 3 keeps the very object that it was given, which other arrays may be using.
        """
        if self._variables("_init_array_metadata"):
            return True  # zarr-python 2 makes its own from the configuration
        metadata = self._variables(_FORMAT_2_DOCUMENT).get("self")
        fields = getattr(metadata, "__dict__", {})
        if fields.get("compressor") is old:
            fields["compressor"] = new
        elif any(codec is old for codec in fields.get("filters") or ()):
            fields["filters"] = tuple(new if codec is old else codec for codec in fields["filters"])
        else:
            return False
        from zarr import AsyncArray

        for value in [value for frame in self.frames for value in frame.f_locals.values()]:
            if isinstance(value, AsyncArray) and value.metadata is metadata:
                rebuilt = vars(type(value)(metadata, value.store_path))
                if "codec_pipeline" in rebuilt:
                    vars(value)["codec_pipeline"] = rebuilt["codec_pipeline"]
                    return True
        return False


def _unsharded(codecs: Iterable[Any]) -> Iterator[Mapping[str, Any]]:
    for codec in codecs:
        entry = codec.to_dict() if hasattr(codec, "to_dict") else codec
        if isinstance(entry, str):
            yield {"name": entry}
        elif entry["name"] == "sharding_indexed":
            yield from _unsharded(entry["configuration"].get("codecs", ()))
        else:
            yield entry


def offer_pipeline() -> None:
    """Called for each new codec, since zarr makes an array's pipeline just after its codecs."""
    if "zarr.registry" in sys.modules:  # zarr-python 3 is in use
        on_demand("zarr.pipeline").offer()


def usual_pipeline() -> type:
    from zarr.core.codec_pipeline import BatchedCodecPipeline

    return BatchedCodecPipeline


def is_in_shard_for_threads(place: Any) -> bool:
    """zarr 3.1.2 appends a shard's new chunks to one buffer, where two threads would mix them up."""
    kind = type(place).__name__
    return kind == "_ShardingByteGetter" or (kind == "_ShardingByteSetter" and type(place.shard_dict) is dict)


def config_of(array: Any) -> Any:
    """zarr 3.1.2 has no public name for it."""
    return getattr(array, "config", None) or array._async_array._config


def give_metadata(array: Any, metadata: Any) -> None:
    """In place, as `resize` does, but without storing it. A new handle has whatever zarr derives from it."""
    handle = array._async_array
    vars(handle).update(vars(type(handle)(metadata, handle.store_path, config_of(array))))


def sync(coroutine: Coroutine[Any, Any, _Result]) -> _Result:
    """Run a store's coroutine on zarr's own event loop, to which remote stores are tied."""
    from zarr.core.sync import sync

    return sync(coroutine)


def store_path(store: Any, name: str | None, storage_options: dict[str, Any] | None) -> Any:
    """The `StorePath` at which `zarr.create_array` would put an array."""
    from zarr.storage._common import make_store_path

    return sync(make_store_path(store, path=name, mode="a", storage_options=storage_options))


def refuse_existing(place: Any) -> None:
    """With zarr's own error, if an array or a group of either format is there."""
    from zarr.storage._common import ensure_no_existing_node

    sync(ensure_no_existing_node(place, 3))
    sync(ensure_no_existing_node(place, 2))
