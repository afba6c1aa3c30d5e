"""`tune=True`: measure a kernel's schedules, validate the winner, and keep it in a database."""
