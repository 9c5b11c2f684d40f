"""`make ops` runs these in a network namespace of their own, which has no route out."""
