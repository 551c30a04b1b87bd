"""Copying a file, or a store that is a folder, as it is."""

import os
import stat
from pathlib import Path

from nextpix.convert import places
from nextpix.convert.content.status import FileStatus, give, give_to_store
from nextpix.convert.places import Place
from nextpix.convert.progress import Watch
from nextpix.convert.write.object_workspace import ObjectWorkspace
from nextpix.convert.write.task import changed_meanwhile
from nextpix.convert.write.workspace import workspace_for

_PART_BYTES = 1 << 20


def copy(
    source: str, target: Place, checksum: str, status: FileStatus | None, overwrite: bool, watch: Watch
) -> None:
    """The copy must have `checksum`. On a disk it is read back, and an object store checks what it gets."""
    watch.done, watch.total = 0, places.size_of(source)

    def check(location: str) -> bool:
        if places.checksum_of(location) != checksum:
            raise changed_meanwhile()
        return True

    with workspace_for(target) as workspace:
        if isinstance(workspace, ObjectWorkspace):  # it takes no local copy, and an object's ETag guards it
            workspace.publish(source, overwrite, lambda: places.is_object(source) or check(source))
            return
        built = workspace.folder / "copy"
        if places.is_dir(source):
            _copy_folder(source, built, watch)
        else:
            _copy_file(source, built, watch)
        check(str(built))
        if status is not None and built.is_dir() and not places.is_object(source):
            give(built, status, status.mode | 0o700)
        else:
            give_to_store(built, status, source)
        workspace.publish(built, overwrite)


def _copy_file(source: str, target: Path, watch: Watch) -> None:
    """Runs of zeros are skipped, so that a sparse file stays sparse."""
    with places.open_binary(source) as original, open(target, "wb") as file:
        while part := original.read(_PART_BYTES):
            file.seek(len(part), os.SEEK_CUR) if part == bytes(_PART_BYTES) else file.write(part)
            watch.advance(len(part))
        file.truncate()


def _copy_folder(source: str, target: Path, watch: Watch) -> None:
    target.mkdir()
    found = list(places.everything_under(source))
    for name, about in found:
        path = places.join(source, name)
        if stat.S_ISDIR(about.st_mode):
            (target / name).mkdir()
        elif stat.S_ISLNK(about.st_mode):
            (target / name).symlink_to(places.link_text(path, source))
        else:
            _copy_file(path, target / name, watch)
    for name, about in () if places.is_object(source) else reversed(found):
        give(target / name, FileStatus.of(about))
