"""What a set of cells shows: comparable rows, their differences and their curves."""
