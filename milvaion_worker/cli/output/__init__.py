"""What the commands print, and how it reaches the terminal."""
