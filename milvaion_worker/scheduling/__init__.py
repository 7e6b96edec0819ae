"""The scheduler's side: dispatching jobs and following their runs."""
