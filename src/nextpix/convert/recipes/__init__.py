"""A file as its samples, which the store's arrays hold, and all its other bytes.

`spans`, `steps`, `packing` and `rebuilding` decide what a stored recipe means, so they change only with a new
version. docs/format/archives.md specifies them.
"""
