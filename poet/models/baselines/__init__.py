"""The models that Poet is compared with."""
