"""`make bench`: this worker and its peers, on the same work and the same servers."""
