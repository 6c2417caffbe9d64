"""Runs under mpiexec, with a GPU for each rank but the last of four. Rank 0 pickles what came of it."""

import os
import pickle
import sys
from pathlib import Path

from parlour_engine.backend import devices
from parlour_engine.parallel import Job
from tests.engine.parallel.on_ranks import reply
from tests.kernel_runner import use_test_gpu

TOKENS = [list(range(30))]

if __name__ == "__main__":
    with Job() as job, use_test_gpu():
        shown = job.link.introduce(os.environ["CUDA_VISIBLE_DEVICES"])
        if job.rank == 3:
            sys.modules[devices.MODULE] = None
        if job.rank:
            job.follow()
        else:
            with job.load(sys.argv[1], gpu_layers="auto", threads=1, context_length=256) as model:
                replies = [reply(model, question) for question in ("Otters? Yes", "Otters? No", "Otters? Yes")]
                seen = shown, model.gpu_layers, model.notices, model.context().forward(TOKENS), replies
            Path(sys.argv[2]).write_bytes(pickle.dumps(seen))
