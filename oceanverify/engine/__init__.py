"""From pairs and options to moments: options resolved once, then one pass over the data."""
