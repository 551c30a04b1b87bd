"""Searches for structure that no predictor would find. Each gives up at once on ordinary arrays.

| module | finds | at `fast` |
|---|---|---|
| `events` | scattered counts | yes |
| `probe` | signs of events, mirror images, and a colour filter's cells of 2 by 2 | yes |
| `ycbcr` | colours that were decoded from JPEG | yes |
| `channels` | a lattice for each channel | no |
| `differences` | values that are smooth far below their leading bits | no |
| `glyphs` | letters that recur on a page | no |
"""
