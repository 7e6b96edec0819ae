"""What an app declares about its jobs, checked when they are registered."""
