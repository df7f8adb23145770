"""Golden vectors for a user's own embedding model and texts: recording them, and measuring drift from them."""
