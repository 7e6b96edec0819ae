"""What the instances of one worker agree on: who runs a message, and how much they can take."""
