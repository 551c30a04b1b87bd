"""Whole files and folders: everything that the `nextpix` command does with them, as functions."""

from nextpix.convert.batch.converting import convert
from nextpix.convert.batch.restoring import restore
from nextpix.convert.estimate import estimate
from nextpix.convert.formats import open_arrays
from nextpix.convert.installation import doctor
from nextpix.convert.inventory import info
from nextpix.convert.verify.trees import verify

__all__ = ["convert", "doctor", "estimate", "info", "open_arrays", "restore", "verify"]
