"""Read, filter and split a catalogue."""
