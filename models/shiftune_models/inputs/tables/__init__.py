"""Tables: named columns of numbers and categories."""
