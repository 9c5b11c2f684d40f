"""What a caption rests on, and the view that shows it."""
