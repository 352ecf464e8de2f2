"""A soak: every kind of job at once, on a cluster that keeps losing and changing its servers."""
