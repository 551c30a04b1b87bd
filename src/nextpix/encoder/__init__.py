"""Every choice in writing a chunk. Any of it may change, since the chunk records what was chosen."""
