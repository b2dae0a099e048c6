"""What a result knows of its granules, and how they compare with those in the input."""
