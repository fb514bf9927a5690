"""What a search resumes from: its study, its lock and its storage."""
