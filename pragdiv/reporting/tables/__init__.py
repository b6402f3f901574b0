"""The tables of a report, which HTML and LaTeX both render."""
