"""Other ways of being correct. None may raise an alarm."""
