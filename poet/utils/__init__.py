"""Files, storage, devices, processes, environment variables, HTML and the hub."""
