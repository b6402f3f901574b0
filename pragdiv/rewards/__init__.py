"""What a speaker is paid for a text, when it is tuned on rewards."""
