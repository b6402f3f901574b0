"""Tables, figures, the HTML report and W&B."""
