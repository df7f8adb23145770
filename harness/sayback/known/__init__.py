"""The user's file of known failures and pins."""
