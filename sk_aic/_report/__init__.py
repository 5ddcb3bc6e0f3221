"""What a fitted selector shows: tables, a summary and plots."""
