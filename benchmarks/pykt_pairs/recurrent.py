"""The recurrent models."""

from typing import Any

import torch
from torch import Tensor, nn

from pykt_pairs import (
    Answers,
    Pair,
    Shape,
    Weights,
    by_concept_and_answer,
    concept_output_weights,
    lstm_weights,
    with_unknown_row,
)

WIDTH = 64
RESPONSE_WIDTH = 16
BUCKETS = 24, 24, 16


def build_dkt(shape: Shape) -> nn.Module:
    from pykt.models.dkt import DKT

    return DKT(shape.concepts, WIDTH, dropout=0.2)


def of_next(every_concept: Tensor, answers: Answers) -> Tensor:
    return every_concept.gather(-1, answers.concept[:, 1:, None])[..., 0]


def predict_dkt(model: nn.Module, answers: Answers) -> Tensor:
    return of_next(model(answers.concept[:, :-1], answers.correct[:, :-1]), answers)


def dkt_weights(theirs: Weights) -> Weights:
    return {
        "interaction.weight": by_concept_and_answer(theirs["interaction_emb.weight"]),
        **lstm_weights(theirs, "lstm_layer", "lstm"),
        **concept_output_weights(theirs, "out_layer", "output"),
    }


def build_dkt_plus(shape: Shape) -> nn.Module:
    from pykt.models.dkt_plus import DKTPlus

    return DKTPlus(shape.concepts, WIDTH, 0.01, 0.003, 3.0, dropout=0.2)


def build_dkt_forget(shape: Shape) -> nn.Module:
    from pykt.models.dkt_forget import DKTForget

    return DKTForget(shape.concepts, *BUCKETS, WIDTH, dropout=0.2)


def batch_with_gaps(answers: Answers) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
    """The features are those of pyKT's own data loader, which reads them from lines of text."""
    from pykt.datasets.dkt_forget_dataloader import DktForgetDataset

    loader = object.__new__(DktForgetDataset)
    loader.input_type = ["concepts"]
    lines = (
        {"uid": 0, "concepts": ",".join(map(str, concepts)), "timestamps": ",".join(map(str, times))}
        for concepts, times in zip(answers.concept.tolist(), (answers.seconds * 1000).tolist(), strict=True)
    )
    columns = torch.tensor([loader.calC(line) for line in lines]).unbind(1)
    gaps = {}
    for name, column in zip(("rgaps", "sgaps", "pcounts"), columns, strict=True):
        gaps |= {name: column[:, :-1], f"shft_{name}": column[:, 1:]}
    return answers.as_pykt_batch(), gaps


def predict_dkt_forget(model: nn.Module, answers: Answers) -> Tensor:
    gaps = batch_with_gaps(answers)[1]
    return of_next(model(answers.concept[:, :-1], answers.correct[:, :-1], gaps), answers)


def dkt_forget_weights(theirs: Weights) -> Weights:
    return {**dkt_weights(theirs), "gate.weight": theirs["c_integration.cemb.weight"]}


def build_kqn(shape: Shape) -> nn.Module:
    from pykt.models.kqn import KQN

    return KQN(shape.concepts, WIDTH, WIDTH, WIDTH, dropout=0.2)


def predict_kqn(model: nn.Module, answers: Answers) -> Tensor:
    return model(answers.concept[:, :-1], answers.correct[:, :-1], answers.concept[:, 1:])


def renamed(theirs: Weights, source: str, ours: str) -> Weights:
    return {f"{ours}.{part}": theirs[f"{source}.{part}"] for part in ("weight", "bias")}


def kqn_weights(theirs: Weights) -> Weights:
    lstm = lstm_weights(theirs, "rnn", "lstm")
    return {
        **lstm,
        "lstm.weight": by_concept_and_answer(lstm["lstm.weight"]),
        "skill.weight": with_unknown_row(theirs["skill_encoder.0.weight"].T + theirs["skill_encoder.0.bias"]),
        **renamed(theirs, "skill_encoder.2", "skill_encoder.1"),
        **renamed(theirs, "linear", "knowledge.0"),
    }


def build_atkt(shape: Shape) -> nn.Module:
    from pykt.models.atkt import ATKT

    return ATKT(shape.concepts, WIDTH, RESPONSE_WIDTH, WIDTH, attention_dim=WIDTH, fix=True)


def predict_atkt(model: nn.Module, answers: Answers) -> Tensor:
    return of_next(model(answers.concept[:, :-1], answers.correct[:, :-1])[0], answers)


def atkt_weights(theirs: Weights) -> Weights:
    return {
        "concept.weight": with_unknown_row(theirs["skill_emb.weight"][:-1]),
        "response.weight": theirs["answer_emb.weight"][:-1],
        "similarity": theirs["similarity.weight"][0],
        **renamed(theirs, "mlp", "attention"),
        **lstm_weights(theirs, "rnn", "lstm"),
        **concept_output_weights(theirs, "fc", "output"),
    }


class QuestionLevel(nn.Module):
    """Wraps pyKT's question-level models, whose `train` method is a whole training loop."""

    def __init__(self, wrapped: Any, concepts: int) -> None:
        super().__init__()
        self.model = wrapped.model
        self.register_buffer("no_questions", torch.zeros(concepts + 1, 1, dtype=torch.int64))
        self.train_one_step, self.predict_one_step = wrapped.train_one_step, wrapped.predict_one_step


def batch_with_concept_sets(answers: Answers) -> dict[str, Tensor]:
    batch = answers.as_pykt_batch()
    return batch | {name: batch[name][..., None] for name in ("cseqs", "shft_cseqs")}


def question_level_loss(model: nn.Module, batch: dict[str, Tensor]) -> Tensor:
    return model.train_one_step(batch)[1]


def predict_question_level(model: nn.Module, answers: Answers) -> Tensor:
    return model.predict_one_step(batch_with_concept_sets(answers))


def build_qdkt(shape: Shape) -> nn.Module:
    from pykt.models.qdkt import QDKT

    model = QDKT(shape.questions, shape.concepts, WIDTH, dropout=0.4, device=torch.get_default_device())
    return QuestionLevel(model, shape.concepts)


def qdkt_weights(theirs: Weights) -> Weights:
    return {
        "interaction.weight": by_concept_and_answer(theirs["model.interaction_emb.weight"]),
        "response.weight": torch.zeros(2, WIDTH),
        **lstm_weights(theirs, "model.lstm_layer", "lstm"),
        **concept_output_weights(theirs, "model.out_layer", "output"),
        "output.shared.weight": torch.zeros(1, WIDTH),
        "output.shared.bias": torch.zeros(1),
        "concept_questions.questions": theirs["no_questions"].repeat(1, 16),
    }


def build_iekt(shape: Shape) -> nn.Module:
    from pykt.models.iekt import IEKT

    model = IEKT(shape.questions, shape.concepts, WIDTH, max_concepts=1, device=torch.get_default_device())
    return QuestionLevel(model, shape.concepts)


def predict_iekt(model: nn.Module, answers: Answers) -> Tensor:
    """pyKT draws levels in evaluation too, so both policies are made sharp enough to leave no chance."""
    for policy in model.model.select_preemb, model.model.checker_emb:
        for weight in policy.out.parameters():
            weight *= 1e6
    return predict_question_level(model, answers)


def iekt_weights(theirs: Weights) -> Weights:
    def affine(*layers: str) -> Tensor:
        weight, bias = (
            torch.cat([theirs[f"model.{name}.{part}"] for name in layers]) for part in ("weight", "bias")
        )
        return torch.cat([weight.T, bias[None]])

    v, h, bias = affine("select_preemb.lins.0").split([2 * WIDTH, WIDTH, 1])
    on_o, bias_of_o = affine("checker_emb.lins.0").split([12 * WIDTH, 1])
    blocks = on_o.reshape(2, 2, 3 * WIDTH, -1).flip(1)  # pyKT has the right answer's block first
    return {
        "concept.weight": with_unknown_row(theirs["model.que_emb.concept_emb"]),
        "question.weight": with_unknown_row(theirs["model.que_emb.que_emb.weight"]),
        "cognition_levels": theirs["model.cog_matrix"],
        "acquisition_levels": theirs["model.acq_matrix"],
        "cognition_hidden": torch.cat([h, v, bias]),
        "cognition_scores": affine("select_preemb.out"),
        "predictor_hidden": affine("predictor.lins.0"),
        "predictor_output": affine("predictor.out"),
        "acquisition_hidden": torch.cat([blocks, (bias_of_o / 2).expand(2, 2, 1, -1)], 2),
        "acquisition_scores": affine("checker_emb.out"),
        "gru_input": affine(*(f"gru_h.g_i{gate}.out" for gate in "rzn")),
        "gru_recurrent": affine(*(f"gru_h.g_h{gate}.out" for gate in "rzn")),
        "concept_questions.questions": theirs["no_questions"].repeat(1, 8),
    }


SIZES = {"width": WIDTH}
QUESTION_LEVEL = batch_with_concept_sets, question_level_loss
PAIRS = {
    "dkt": Pair(SIZES, build_dkt, predict=predict_dkt, weights=dkt_weights),
    "dkt-plus": Pair(SIZES, build_dkt_plus, predict=predict_dkt, weights=dkt_weights),
    "dkt-forget": Pair(
        SIZES,
        build_dkt_forget,
        batch_with_gaps,
        predict=predict_dkt_forget,
        weights=dkt_forget_weights,
        parity_settings=SIZES | {"exact_gaps": True},
    ),
    "kqn": Pair(SIZES, build_kqn, predict=predict_kqn, weights=kqn_weights),
    "atkt": Pair(
        SIZES,
        build_atkt,
        predict=predict_atkt,
        weights=atkt_weights,
        parity_settings=SIZES | {"context": "sum"},
    ),
    "qdkt": Pair(SIZES, build_qdkt, *QUESTION_LEVEL, predict_question_level, qdkt_weights),
    "iekt": Pair(SIZES, build_iekt, *QUESTION_LEVEL, predict_iekt, iekt_weights),
}
