"""Searches for structure that no predictor would find. Each gives up at once on ordinary arrays.

`drafts` has those that every level takes: events, mirrors and mosaics after one `probe`, and `ycbcr`.
A hurried level leaves out `numberings`, which are `channels` and `differences`, and `glyphs`.
"""
