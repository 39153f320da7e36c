"""Each recurrent model against its equations, worked by plain loops over one learner at a time."""

import itertools
import math
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
import torch
from torch import cat, sigmoid, stack, tanh
from torch.nn.functional import binary_cross_entropy, one_hot

import knowtrace as kt
from knowtrace.data.batches import Batcher
from knowtrace.data.encoding import Examples, dealt_folds, encode
from knowtrace.data.vocabulary import Vocabulary
from knowtrace.errors import InputError
from knowtrace.layers.concept_questions import ConceptQuestions
from knowtrace.layers.levels import PRIOR
from knowtrace.layers.state import State
from knowtrace.layers.subwords import subword_vectors
from knowtrace.models import iekt
from knowtrace.models.registry import model_type
from knowtrace.models.running import logits

D = 16
CONCEPTS = {1: [1], 2: [1], 3: [1], 4: [2], 5: [2], 6: [1, 3]}  # by question
# Question, answer and minute. The second learner is padded.
HISTORIES = [
    [(1, 1, 0), (4, 0, 2), (6, 1, 9), (2, 0, 200), (5, 1, 203), (1, 1, 4000), (3, 0, 4001)],
    [(6, 0, 5), (2, 1, 95), (4, 1, 96), (6, 1, 700)],
]
ANSWERS = torch.tensor([float(r) for history in HISTORIES for _, r, _ in history])


def log_of(histories, concepts=CONCEPTS):
    rows = [
        (learner, f"q{q:03}", [f"c{c}" for c in concepts[q]], r, 1_700_000_001 + 60 * minute)
        for learner, history in enumerate(histories)
        for q, r, minute in history
    ]
    return kt.read_log(
        pl.DataFrame(rows, ["learner", "question", "concepts", "correct", "time"], orient="row")
    )


class Case:
    """A model with noisy weights and no dropout, and the histories as one batch."""

    def __init__(self, name, **settings):
        torch.manual_seed(0)
        log, kind = log_of(HISTORIES), model_type(name)
        self.vocabulary = Vocabulary.fit(log)
        self.examples = Examples.of(log, self.vocabulary, log.answered)
        settings |= {"width": D, "dropout": 0}
        self.model = kind(kind.config_type.parse(settings), self.vocabulary.sizes)
        self.model.prepare(self.examples)
        for weight in self.model.parameters():
            weight.data += 0.15 * torch.randn_like(weight)
        batcher = Batcher(self.examples.histories, self.examples.queries, 100, 100)
        (self.batch,) = batcher.batches(*batcher.groups())

    def p(self):
        """In runs of two events, so that the state is carried."""
        self.model.config = self.model.config.model_copy(update={"run_length": 2})
        return torch.from_numpy(logits(self.model, self.examples.histories, self.examples.queries)).sigmoid()

    def mastery(self, concept, seen):
        probes, _ = self.examples.queries.by_concept()
        wanted = probes.items.sets[probes.items.concept_set, 0] == concept
        probes = probes.select(np.flatnonzero(wanted & (probes.learner == 0))[:1])
        scores = logits(self.model, self.examples.histories, replace(probes, seen=np.array([seen])), True)
        return torch.from_numpy(scores).sigmoid()[0]

    def check_loss(self, expected):
        """In value and in gradient."""
        loss = self.model.train().loss(
            self.batch.events, self.batch.targets, State(2, self.model.device), ANSWERS
        )
        close(loss, expected)
        weights = list(self.model.parameters())
        close(*(torch.autograd.grad(each, weights, materialize_grads=True) for each in (loss, expected)))


def close(actual, expected):
    torch.testing.assert_close(actual, expected, atol=2e-5, rtol=1e-4)


def bce(chances, answers=ANSWERS):
    return binary_cross_entropy(stack(list(chances)), answers)


def mean_row(table, rows):
    return table.weight[rows].mean(0)


def lstm_states(layer, inputs):
    """h_0 and the state after each input."""
    states, cell = [torch.zeros(D)], torch.zeros(D)
    for x in inputs:
        i, f, z, o = (x @ layer.weight + states[-1] @ layer.recurrent + layer.bias).chunk(4)
        cell = sigmoid(f) * cell + sigmoid(i) * tanh(z)
        states.append(sigmoid(o) * tanh(cell))
    return states


def outputs(layer, x):
    return layer.weight.weight @ x + layer.bias.weight[:, 0]


def interaction(model, q, r):
    return mean_row(model.interaction, [2 * c + r for c in CONCEPTS[q]])


def test_dkt_plus_adds_reconstruction_and_waviness():
    case = Case("dkt-plus", reconstruction=0.3, waviness_l1=0.7, waviness_l2=5)
    model, p, echoes, echoed, changes = case.model, [], [], [], []
    for history in HISTORIES:
        y = [
            outputs(model.output, h)
            for h in lstm_states(model.lstm, [interaction(model, q, r) for q, r, _ in history])
        ]
        for t, (q, r, _) in enumerate(history, 1):
            p.append(sigmoid(y[t - 1][CONCEPTS[q]].mean()))
            if t < len(history):
                echoes.append(sigmoid(y[t][CONCEPTS[q]].mean()))
                echoed.append(float(r))
            if 1 < t < len(history):
                changes.append(sigmoid(y[t][1:]) - sigmoid(y[t - 1][1:]))
    waviness = 0.7 * stack(changes).abs().mean() + 5 * stack(changes).square().mean()
    case.check_loss(bce(p) + 0.3 * bce(echoes, torch.tensor(echoed)) + waviness)

    model.config = model.config.model_copy(update={"waviness_concepts": 1})
    h = model.summarise(case.batch.events, State(2, model.device))
    estimates = {model.waviness(h, case.batch.events).item() for _ in range(40)}
    assert len(estimates) == 3
    assert np.mean(list(estimates)) == pytest.approx(waviness.item(), rel=1e-4)


@pytest.mark.parametrize("exact", [True, False])
def test_dkt_forget_reads_gaps_and_counts(exact):
    case = Case("dkt-forget", exact_gaps=exact)
    model, p = case.model, []

    def features(past, q, now):
        f = torch.zeros(64)
        f[24 + (1 + round(math.log2(1 + now - past[-1][2])) if past else 0)] = 1
        for c in CONCEPTS[q]:
            met = [minute for other, _, minute in past if c in CONCEPTS[other]]
            f[1 + round(math.log2(1 + now - met[-1])) if met else 0] += 1 / len(CONCEPTS[q])
            f[48 + round(math.log2(1 + len(met)))] += 1 / len(CONCEPTS[q])
        return f

    def joined(v, f):
        return cat([v * (model.gate.weight @ f), f])

    for history in HISTORIES:
        inputs = [
            joined(interaction(model, q, r), features(history[:t], q, now))
            for t, (q, r, now) in enumerate(history)
        ]
        for t, (h, (q, _, now)) in enumerate(zip(lstm_states(model.lstm, inputs), history, strict=False)):
            told = now if exact or not t else now - (now - history[t - 1][2]) % 60
            p.append(
                sigmoid(outputs(model.output, joined(h, features(history[:t], q, told)))[CONCEPTS[q]].mean())
            )
    close(case.p(), stack(p))


def test_kqn_queries_knowledge_with_unit_vectors():
    case = Case("kqn")
    model, p = case.model, []
    skills = model.skill_encoder[1](model.skill.weight.relu()).relu()
    skills = skills / skills.norm(dim=1, keepdim=True)
    for history in HISTORIES:
        codes = [one_hot(2 * torch.tensor(CONCEPTS[q]) + r, 8).float().mean(0) for q, r, _ in history]
        for h, (q, _, _) in zip(lstm_states(model.lstm, codes), history, strict=False):
            p.append(sigmoid((skills[CONCEPTS[q]] @ model.knowledge[0](h)).mean()))
    close(case.p(), stack(p))
    case.check_loss(bce(p))


@pytest.mark.parametrize("context", ["mean", "sum"])
def test_atkt_attends_causally_and_trains_against_a_perturbation(context):
    case = Case("atkt", context=context, epsilon=2, beta=0.6)
    model = case.model

    def embedded(q, r):
        parts = mean_row(model.concept, CONCEPTS[q]), model.response.weight[r]
        return cat(parts if r else parts[::-1])

    def chances(inputs):
        for x, history in zip(inputs, HISTORIES, strict=True):
            h = stack(lstm_states(model.lstm, x))
            scores = tanh(model.attention(h)) @ model.similarity
            u = [
                h[0],
                h[0],
                *(scores[1:t].softmax(0) @ h[1:t] for t in range(2, len(h))),
            ]  # from steps before
            for t, (q, _, _) in enumerate(history):
                g = u[t] if context == "mean" else sum(u[: t + 1])
                yield sigmoid(outputs(model.output, cat([g, h[t]]))[CONCEPTS[q]].mean())

    inputs = [stack([embedded(q, r) for q, r, _ in history]) for history in HISTORIES]
    clean = bce(chances(inputs))
    slopes = torch.autograd.grad(clean, inputs, retain_graph=True)
    attacked = bce(chances([x + 2 * slope / slope.norm() for x, slope in zip(inputs, slopes, strict=True)]))
    assert attacked > clean
    case.check_loss(clean + 0.6 * attacked)
    close(case.p(), stack(list(chances(inputs))))


def test_qdkt_pulls_the_questions_of_a_concept_together():
    case = Case("qdkt", laplacian=50, laplacian_states=100)
    model, every = case.model, []
    for history in HISTORIES:
        inputs = [model.interaction.weight[2 * q + r] + model.response.weight[r] for q, r, _ in history[:-1]]
        every += [
            sigmoid(outputs(model.output, h) + model.output.shared(h))
            for h in lstm_states(model.lstm, inputs)
        ]
    p = [y[q] for y, (q, _, _) in zip(every, itertools.chain(*HISTORIES), strict=True)]
    edges = [
        (i, j, 1 / len(group)) for group in ((1, 2, 3), (4, 5)) for i, j in itertools.combinations(group, 2)
    ]
    omega = stack([sum(weight * (y[i] - y[j]) ** 2 for i, j, weight in edges) for y in every]).mean()
    case.check_loss(bce(p) + 50 * omega / len(ANSWERS))
    close(case.p(), stack(p))
    close(case.mastery(concept=1, seen=3), every[3][[1, 2, 3, 6]].mean())


def test_subword_vectors_join_a_questions_tokens_and_its_neighbours():
    """Each learner keeps to one of two sets of six questions."""
    torch.manual_seed(0)
    rng = np.random.default_rng(0)
    histories = [
        [(1 + 6 * (n % 2) + rng.integers(6), rng.integers(2), t) for t in range(30)] for n in range(40)
    ]
    log = log_of(histories, {q: [1] for q in range(1, 13)})
    vectors = subword_vectors(encode(log, Vocabulary.fit(log))[0], 13, 4)
    assert not vectors[:2].abs().gt(1e-4).any()
    unit = torch.nn.functional.normalize(vectors[2:])
    alike = unit @ unit.T
    assert alike[:12, :12].min() > 0.5 > 0.1 > alike[:12, 12:].abs().max()
    assert alike.diagonal(1)[::2].mean() > alike[:12, :12].mean()


def test_a_large_concept_keeps_questions_from_hard_to_easy():
    """Question q is right for q of the 40 learners."""
    log = log_of(
        [[(q, int(n < q), q) for q in range(1, 41)] for n in range(40)], {q: [1 + q // 40] for q in range(41)}
    )
    vocabulary = Vocabulary.fit(log)
    layer = ConceptQuestions(vocabulary.sizes, most=3)
    layer.fit(Examples.of(log, vocabulary, log.answered))
    assert layer.questions.tolist() == [[0, 0, 0], [7, 20, 33], [40, 0, 0]]
    layer.fit(Examples.of(log.last(2), vocabulary, log.last(2).answered))
    assert layer.questions.tolist() == [[0, 0, 0], [7, 20, 33], [40, 0, 0]]


@pytest.mark.parametrize("combination", ["irt", "mean"])
def test_qikt_joins_three_scores(combination):
    case = Case("qikt", combination=combination, auxiliary=0.5, head_layers=2)
    model, scores, masteries = case.model, [], []

    def placed(x, r):
        return cat([(1 - r) * x, r * x])

    for history in HISTORIES:
        k = [mean_row(model.concept, CONCEPTS[q]) for q, _, _ in history]
        v = [cat([model.question.weight[q], k[t]]) for t, (q, _, _) in enumerate(history)]
        a = lstm_states(model.question_lstm, [placed(v[t], r) for t, (_, r, _) in enumerate(history)])
        g = lstm_states(model.concept_lstm, [placed(k[t], r) for t, (_, r, _) in enumerate(history)])
        for t, (q, _, _) in enumerate(history):
            acquired, last = model.acquisition(a[t]), model.acquisition_output
            masteries.append(sigmoid(outputs(model.knowledge_output, model.knowledge(g[t]))))
            zeta = sigmoid(outputs(model.solving_output, model.solving(cat([v[t], g[t]]))))
            alpha = sigmoid(outputs(last, acquired) + last.shared(acquired))[q]
            scores.append(stack([alpha, masteries[-1][CONCEPTS[q]].mean(), zeta[CONCEPTS[q]].mean()]))
    scores = stack(scores)
    p = sigmoid(scores.logit().sum(1)) if combination == "irt" else scores.mean(1)
    case.check_loss(bce(p) + 0.5 * sum(map(bce, scores.T)))
    close(case.p(), p)
    close(case.mastery(concept=2, seen=4), masteries[4][2])


def dimkt_levels(question, histories):
    """Of a question and its concepts, in 20 levels, from the answers in some histories."""

    def rate(belongs, prior):
        answers = [r for q, r, _ in itertools.chain(*histories) if belongs(q)]
        return (sum(answers) + PRIOR * prior) / (len(answers) + PRIOR)

    overall = np.mean([0, 1, *(r for q, r, _ in itertools.chain(*HISTORIES) for _ in CONCEPTS[q])])
    concepts = [rate(lambda q, c=c: c in CONCEPTS[q], overall) for c in CONCEPTS[question]]
    return int(20 * rate(lambda q: q == question, np.mean(concepts))), [int(20 * each) for each in concepts]


def test_dimkt_follows_its_gates():
    case = Case("dimkt", levels=20)
    model, p, states = case.model, [], []

    def embedded(q):
        question, levels = dimkt_levels(q, HISTORIES)
        n, m = mean_row(model.concept_level, levels), model.question_level.weight[question]
        return model.item(cat([model.question.weight[q], mean_row(model.concept, CONCEPTS[q]), n, m])), n, m

    def gated(both):
        return sigmoid(both[:D]) * tanh(both[D:])

    for history in HISTORIES:
        h = model.start[0]
        for q, r, _ in history:
            (x, n, m), a = embedded(q), model.response.weight[r]
            states.append(h)
            p.append(sigmoid(h @ x))
            gain = gated(model.gain_from_felt(gated(model.felt(h - x))) + model.gain_from_answer(a))
            retention = sigmoid(model.retention_from_state(h) + model.retention_from_event(cat([a, n, m])))
            h = retention * h + (1 - retention) * gain
    case.check_loss(bce(p))
    close(case.p(), stack(p))
    close(
        case.mastery(concept=2, seen=3), stack([sigmoid(states[3] @ embedded(q)[0]) for q in (4, 5)]).mean()
    )


def test_dimkt_levels_leave_out_a_training_learners_own_answers():
    case, log = Case("dimkt", levels=20), log_of(HISTORIES)
    training = Examples.of(log, case.vocabulary, log.answered, dealt_folds(log.learner_names, 0))
    levels = type(case.model.levels)(case.vocabulary.sizes, 20)
    levels.fit(training)
    questions, concepts = levels(training.queries.items.take(np.arange(len(HISTORIES[0]))))
    expected = [dimkt_levels(q, HISTORIES[1:]) for q, _, _ in HISTORIES[0]]
    assert questions.tolist() == [question for question, _ in expected]
    assert concepts[:, 0].tolist() == [each[0] for _, each in expected]


def iekt_steps(model, history, drawn):
    """For each event: p, whether the guess was right, and the log-probability of both choices."""

    def affine(x, matrix):
        return x @ matrix[:-1] + matrix[-1]

    h = torch.zeros(D)
    for q, r, _ in history:
        v = cat([mean_row(model.concept, CONCEPTS[q]), model.question.weight[q]])
        u = cat([h, v])
        pi = affine(affine(u, model.cognition_hidden).relu(), model.cognition_scores).softmax(0)
        hidden = stack([affine(cat([u, level]), model.predictor_hidden) for level in model.cognition_levels])
        chances = sigmoid(affine(hidden.relu(), model.predictor_output))[:, 0]
        i = (pi.log() + drawn).argmax() if drawn is not None else None
        p = pi @ chances if i is None else chances[i]
        guess, one = int(p > 0.5), cat([u, torch.ones(1)])
        o = cat([(1 - r) * one, r * one, (1 - guess) * one, guess * one])
        rho = affine((o @ model.acquisition_hidden.flatten(0, 2)).relu(), model.acquisition_scores).softmax(0)
        j = (rho.log() + (0 if drawn is None else drawn)).argmax()
        yield p, guess == r, None if i is None else pi[i].log() + rho[j].log()
        x = cat([v, model.acquisition_levels[j]] if r else [model.acquisition_levels[j], v])
        (xr, xz, xn), (hr, hz, hn) = (
            affine(x, model.gru_input).chunk(3),
            affine(h, model.gru_recurrent).chunk(3),
        )
        h = (1 - sigmoid(xz + hz)) * tanh(xn + sigmoid(xr + hr) * hn) + sigmoid(xz + hz) * h


def test_iekt_averages_over_cognition_and_takes_the_likeliest_acquisition():
    case = Case("iekt")
    close(case.p(), stack([p for history in HISTORIES for p, _, _ in iekt_steps(case.model, history, None)]))


def test_iekt_reinforces_its_choices_by_discounted_returns(monkeypatch):
    case, noise = Case("iekt", reinforcement=3, discount=0.8), torch.linspace(-2, 2, 10)
    monkeypatch.setattr(iekt, "gumbel", lambda *shape, device: noise.expand(shape))
    steps = [list(iekt_steps(case.model, history, noise)) for history in HISTORIES]
    runs = [each[:-1] for each in steps]  # the last answer informs no prediction, and so is not run
    baseline = np.mean([hit for _, hit, _ in itertools.chain(*runs)])
    assert 0 < baseline < 1
    terms = [
        log_chance * sum(0.8**k * (hit - baseline) / len(run) for k, (_, hit, _) in enumerate(run[t:]))
        for run in runs
        for t, (_, _, log_chance) in enumerate(run)
    ]
    case.check_loss(bce(p for p, _, _ in itertools.chain(*steps)) - 3 * stack(terms).mean())


def test_iekt_draws_levels_as_often_as_their_policy_says():
    torch.manual_seed(0)
    policy = torch.tensor([0.1, 0.2, 0.7])
    drawn = (policy.log() + iekt.gumbel(20_000, 3, device=policy.device)).argmax(1)
    torch.testing.assert_close(drawn.bincount() / 20_000, policy, atol=0.015, rtol=0)


NAMES = ["dkt-plus", "dkt-forget", "qdkt", "kqn", "atkt", "dimkt", "iekt", "qikt"]


@pytest.mark.parametrize("name", NAMES)
def test_training_goes_on_with_new_questions_and_concepts(name):
    """At a width that no kernel takes. Some learners have one answer, and so a run of no steps."""
    first = kt.simulate(learners=20, events=12, questions=15, concepts=3, seed=1).log
    later = kt.simulate(learners=20, events=12, questions=25, concepts=5, seed=2).log
    model = kt.fit(first, name, epochs=1, width=6)
    for log in later, later.last(1):
        grown = kt.fit(log, start_from=model, epochs=1)
        assert grown.predictor.model.sizes.questions > model.predictor.model.sizes.questions
        assert grown.mastery(later, all_concepts=True)["mastery"].is_between(0, 1).all()


@pytest.mark.parametrize(
    ("name", "column"),
    [("dkt-forget", "time"), *((name, "question") for name in ("qdkt", "dimkt", "iekt", "qikt"))],
)
def test_a_missing_column_is_named(name, column):
    with pytest.raises(InputError, match=f"--{column}-column"):
        kt.fit(log_of(HISTORIES).to_frame().drop(column), name)
