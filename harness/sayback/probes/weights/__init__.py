"""`real_model`: measuring what an engine computes with a user's own weights, and what that costs."""
