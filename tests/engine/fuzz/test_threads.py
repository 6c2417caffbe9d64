import threading
import time
from concurrent.futures import ThreadPoolExecutor

from parlour_engine import DiskCache, Model
from tests.chatting import drain, finish, get_generated_tokens, letters, request
from tests.fuzzing import fuzz


def test_models_that_start_stop_and_are_cancelled_side_by_side_write_what_one_would(any_state_path, tmp_path):
    prompts = [letters(length) for length in (5, 70, 140)]
    with Model.load(any_state_path, threads=1) as model:
        expected = {prompt: get_generated_tokens(finish(model, prompt, 6)) for prompt in prompts}

    def converse(cache, threads, asked, delay):
        with Model.load(any_state_path, threads=threads, disk_cache=cache) as model:
            replies = [model.submit(request(prompt, 6)) for prompt in asked]
            stopper = threading.Timer(delay, replies[0].cancel)
            stopper.start()
            drain(model)
            stopper.join()
            time.sleep(delay)  # the workers may still spin, or be asleep
            for prompt, reply in zip(asked, replies, strict=True):
                count = len(get_generated_tokens(reply)) if reply is replies[0] else None
                assert get_generated_tokens(reply) == expected[prompt][:count]
            assert get_generated_tokens(finish(model, asked[0], 6)) == expected[asked[0]]
            return len(replies)

    def case(generator):
        with DiskCache(tmp_path, 1 << 20) as disk, ThreadPoolExecutor() as users:
            plans = [
                (
                    generator.choice([None, disk]),
                    generator.randint(2, 4),
                    generator.choices(prompts, k=generator.randint(1, 2)),
                    10 ** generator.uniform(-4, -1.5),
                )
                for _ in range(2)
            ]
            return sum(users.map(lambda plan: converse(*plan), plans))

    assert all(fuzz(case, 3))
