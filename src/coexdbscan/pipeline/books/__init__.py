"""What a result knows of its granules, and so what is out of date."""
