"""A link in an archive leads to what its file has become. To a folder, a hard link becomes symbolic."""

import os
from pathlib import Path

from nextpix.convert import places
from nextpix.convert.batch import errands, folders, naming, only_copies
from nextpix.convert.batch.bookkeeping import Bookkeeper
from nextpix.convert.batch.errands import Errand
from nextpix.convert.content.nodes import Note
from nextpix.convert.content.origin import Verdict
from nextpix.convert.options import Options
from nextpix.convert.reports import FileReport
from nextpix.convert.write.workspace import refuse_existing, remove


def symbolic(errand: Errand, books: Bookkeeper, options: Options) -> FileReport:
    item, old = errand.item, errand.item.leads_to
    if item.error:
        return errand.failed(item.error)
    report = FileReport(item.source, "", "copied", verdict=Verdict.COPIED, reason="it is a symbolic link")
    report.differences = errands.unlike_its_entry(item, item.link, options)
    if old in books.reports:
        new = books.name_of(books.reports[old])
    elif old is not None and (os.path.exists(item.source) or places.is_object(item.source)):
        new = old
    elif old is not None and books.was_removed(old):
        new = books.target_of(old)
    else:
        report.notes += [] if os.path.exists(item.source) else [Note("", "does not resolve")]
        return _made(errand, item.name, item.link, report, options)
    name = errand.name if new != old else item.name
    return _made(errand, name, naming.relative(new, name), report, options)


def hard(errand: Errand, books: Bookkeeper, options: Options) -> FileReport:
    item, first = errand.item, books.reports[errand.item.same_as or ""]
    if item.error or first.status == "failed":
        return errand.failed(item.error or f"it is another name of {item.same_as}, which failed")
    report = FileReport(
        item.source, "", "copied", verdict=first.verdict, reason=f"it is another name of {item.same_as}"
    )
    report.source_checksum, report.left_out = first.source_checksum, first.left_out
    name = errand.name if books.name_of(first) != item.same_as else item.name
    to = Path(first.target) if os.path.isfile(first.target) else naming.relative(books.name_of(first), name)
    return _made(errand, name, to, report, options)


def _made(errand: Errand, name: str, to: str | Path, report: FileReport, options: Options) -> FileReport:
    errands.protect_the_only_copy(errand, report.source_checksum or "", name)
    only_copies.refuse(errand.root / name)
    if places.is_object(errand.root):  # which has no links, so the list alone holds it
        refuse_existing(errand.root / name, options.overwrite)
        if (errand.root / name).exists():
            remove(errand.root / name)
        report.status = (
            "already done" if errand.earlier and errand.earlier[1].checksum == to else report.status
        )
    elif not folders.make_link(errand.root / name, to, options.overwrite):
        report.status = "already done"
    report.target, report.checksum = str(errand.root / name), to if isinstance(to, str) else None
    return report
