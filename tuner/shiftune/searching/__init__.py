"""Running a search: the only users of Ray and Optuna. Nothing here can import audit labels."""
