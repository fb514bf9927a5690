"""What to try next and when to stop. It needs no Ray, and cannot import audit labels."""
