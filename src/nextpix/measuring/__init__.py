"""What an array's own values say about how much it can lose: its noise and its real information."""
