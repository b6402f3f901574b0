"""Two pages: the explorer and the listening study. Serving them needs the extra `web`."""
