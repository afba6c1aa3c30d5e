"""The cost model, and the search among the schedules that passes suggest."""
