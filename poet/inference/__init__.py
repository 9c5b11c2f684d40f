"""From a saved model and a product's media to captions."""
