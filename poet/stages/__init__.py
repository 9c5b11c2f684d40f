"""One file per DVC stage: load, call the core, save, log."""
