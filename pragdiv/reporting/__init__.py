"""The report of a sweep: its analysis, tables, figures and page."""
