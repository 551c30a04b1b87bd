"""Writing one target: planning its arrays, coding their chunks, and giving it its name."""
