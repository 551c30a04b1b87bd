"""Checking targets: against their sources, their own records, and their archive's list."""
