"""Chooses how samples become planes: exceptions are set aside, a scale gives keys, a numbering planes."""
