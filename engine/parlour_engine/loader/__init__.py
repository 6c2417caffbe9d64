"""Plans a model's memory and device placement, and creates its backend."""
