"""What shiftune is timed against, written as each tool's docs show. Nothing here imports shiftune."""
