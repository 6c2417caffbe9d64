"""From requests to tokens: scheduling, sampling settings and drafting."""
