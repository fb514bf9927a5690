"""Text: a column of a table, alone or beside others, or a folder of files."""
