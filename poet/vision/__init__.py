"""From media files to frame and part vectors."""
