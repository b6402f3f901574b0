"""A listening study, from a finished sweep to a report with people in it."""
