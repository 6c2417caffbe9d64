"""A model as a list of ops: describing it, fusing it and planning its buffers."""
