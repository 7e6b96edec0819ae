"""From what the user typed to an app, its options, durations and job data."""
