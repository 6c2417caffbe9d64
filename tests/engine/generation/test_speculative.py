import random

from parlour_engine.generation.speculative import NgramProposer, VerificationCostModel

TEXT = list(range(60_000, 60_200))


def drafter_after(prompt, reply):
    drafter = NgramProposer(prompt)
    for token in reply:
        drafter.push(token)
    return drafter


def costs_of(seconds):
    costs = VerificationCostModel()
    for _ in range(40):
        for drafted in range(16):
            costs.record(drafted, seconds(drafted))
    return costs


def test_a_quotation_is_continued_from_its_longest_match():
    drafter = drafter_after([*TEXT, 1, TEXT[29], 2], TEXT[:30])

    assert drafter.draft(VerificationCostModel(), 4) == TEXT[30:34]
    assert drafter.draft(VerificationCostModel(), 0) == []


def test_new_text_drafts_nothing():
    assert drafter_after(TEXT, [1, 2, 3]).draft(VerificationCostModel(), 15) == []


def test_the_length_follows_the_measured_cost_of_wide_steps():
    drafter = drafter_after(TEXT, TEXT[:60])

    assert len(drafter.draft(costs_of(lambda _: 0.03), 99)) == 15
    assert len(drafter.draft(costs_of(lambda drafted: 0.03 if drafted <= 3 else 0.2), 99)) == 3
    assert drafter.draft(costs_of(lambda drafted: 0.03 * (1 + drafted)), 99) == []


def test_guesses_that_keep_failing_stop_being_checked():
    rng = random.Random(0)
    drafter = drafter_after([], [rng.randrange(55_290, 55_310) for _ in range(2000)])
    drafted = 0
    for _ in range(300):
        drafter.push(rng.randrange(55_290, 55_310))
        drafted += len(drafter.draft(VerificationCostModel(), 15))

    assert drafted < 30
