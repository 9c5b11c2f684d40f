"""Files, storage, devices, processes and the hub."""
