"""What the end-to-end tests use to run clusters, processes and system calls."""
