"""The detector of details: what a product's media shows, and which of a caption's words it doubts."""
