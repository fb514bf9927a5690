"""The only user of Ray Tune: workers, capacity, and moving data."""
