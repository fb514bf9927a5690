"""Searches as Ray jobs: submitting, following and stopping them."""
