from tests.garments import garments  # noqa: F401
