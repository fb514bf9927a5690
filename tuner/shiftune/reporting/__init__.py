"""A search as one HTML page, built from MLflow alone."""
