"""Files, URIs, and the readers of sheets and arrays. Nothing here knows what the data means."""
