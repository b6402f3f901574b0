"""One cell of a sweep, from games to stored results."""
