"""The config of one run, and its settings with their ranges and schedules."""
