"""Whole files and folders: everything that the `nextpix` command does with them, as functions."""

from nextpix.convert.conversion import convert, restore
from nextpix.convert.estimation import estimate
from nextpix.convert.installation import doctor
from nextpix.convert.inventory import info
from nextpix.convert.sources import open_arrays
from nextpix.convert.verification import verify

__all__ = ["convert", "doctor", "estimate", "info", "open_arrays", "restore", "verify"]
