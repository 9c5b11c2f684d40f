"""`poet tune`: a search for the settings under which a model does best on validation rows."""
