"""What is known of each loop that runs the model."""
