"""Training: jobs, each family's trainer, the objectives, and one loop for one process or many."""
