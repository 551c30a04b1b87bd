"""What any file holds, whatever its format: nodes, their view in another format, and their digest."""
