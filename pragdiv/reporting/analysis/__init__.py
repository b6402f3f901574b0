"""From cells to the numbers that a report states."""
