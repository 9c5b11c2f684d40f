"""`poet review`: a catalogue's drafts, the decisions on them, and their way into the training data."""
