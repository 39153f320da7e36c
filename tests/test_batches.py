"""However a log is cut into batches, each query is asked once, after exactly the events that it may see."""

from dataclasses import replace

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

import knowtrace as kt
from knowtrace.data.batches import Batcher
from knowtrace.data.encoding import encode
from knowtrace.data.vocabulary import Vocabulary


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.integers(0, 1000), st.integers(1, 200), st.integers(1, 20), st.integers(1, 5), st.floats(0, 0.9))
def test_queries_meet_their_histories(seed, batch_events, run_length, bundle_size, unanswered):
    rng = np.random.default_rng(seed)
    log = kt.simulate(learners=8, events=15, seed=seed, bundle_size=bundle_size, length_spread=1).log
    vocabulary = Vocabulary.fit(log)
    log = replace(log, correct=np.where(rng.random(len(log)) < unanswered, -1, log.correct))
    histories, queries = encode(log, vocabulary)
    batcher = Batcher(histories, queries, batch_events, run_length)

    asked = []
    for group in batcher.groups(rng):
        earlier = [[] for _ in group.learners]
        for batch in batcher.batches(group):
            events, targets = batch.events, batch.targets
            runs = [
                keys[real].tolist() for keys, real in zip(events.items.question_key, events.real, strict=True)
            ]
            places = list(zip(targets.row.tolist(), targets.seen.tolist(), strict=True))
            assert events.steps <= run_length
            assert places == sorted(places)
            for query, (row, seen) in zip(batch.queries, places, strict=True):
                start = histories.offsets[queries.learner[query]]
                visible = histories.items.question[start : start + queries.seen[query]]
                assert earlier[row] + runs[row][:seen] == visible.tolist()
            asked += batch.queries.tolist()
            earlier = [past + run for past, run in zip(earlier, runs, strict=False)]
    assert sorted(asked) == list(range(len(log)))

    few = Batcher(histories, queries.select(rng.random(len(log)) < 0.1), batch_events, run_length)
    for group in few.groups(rng):
        assert few.asking_runs(group) == sum(len(batch.queries) > 0 for batch in few.batches(group))
