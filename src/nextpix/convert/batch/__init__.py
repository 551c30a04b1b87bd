"""Many files and whole trees: what becomes of each, the list that an archive keeps, and removing sources."""
