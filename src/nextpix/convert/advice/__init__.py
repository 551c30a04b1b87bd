"""`measure_source` and `advise`: the noise in a source, and a bound for each of its arrays."""
