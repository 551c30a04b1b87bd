"""All that decides what stored bytes mean. It changes only by adding a version; see docs/format.md.

A walk that both directions share lives here, and the encoder drives it. Nothing here imports the encoder.
"""
