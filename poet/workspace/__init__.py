"""A folder with params.yaml, dvc.yaml and everything that they produce."""
