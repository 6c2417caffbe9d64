"""Tensor parallelism: one model shared among the processes of an MPI job. Nothing else in the engine imports this."""

from parlour_engine.parallel.job import Job

__all__ = ["Job"]
