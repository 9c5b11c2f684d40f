"""The HTTP endpoint and the page. Ray Serve hosts them, from cluster/serving.py."""
