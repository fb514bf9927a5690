"""Results for people: text, progress, plots and the HTML page."""
