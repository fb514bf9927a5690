"""`init`: a first spec, from a look at the data."""
