"""What a fitted selector shows: a summary and plots."""
