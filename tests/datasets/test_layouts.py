"""Researchers' layouts and publishers' folders, generated as their documentation describes them."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest

import knowtrace as kt
from knowtrace.data.datasets.pykt import write_pykt
from knowtrace.data.reading import read_log
from knowtrace.errors import InputError


def events(log):
    return log.to_frame().select("learner", "question", "concepts", "correct").rows()


def test_pykts_own_files(shared_data):
    folder = shared_data / "pykt-assist2015"
    log, rows = read_log(folder), pl.concat([pl.read_csv(file) for file in folder.iterdir()], how="diagonal")
    assert len(log) == rows["responses"].str.count_matches("[01]").sum()
    assert log.correct.sum() == rows["responses"].str.count_matches("1").sum()
    assert dict(zip(log.learner_names, log.fold, strict=True)) == {
        str(uid): fold for fold, uid, *_ in rows.rows()
    }
    first = read_log(folder / "test.csv").to_frame().filter(learner="6256")
    assert first["concepts"].explode().to_list() == ["54", "54", "54", "3", "3"]


@pytest.mark.parametrize("seed", range(6))
def test_any_log_survives_pykts_layout(tmp_path, seed):
    rng = np.random.default_rng(seed)
    names, size = ["007", "a_b", "x,y", "=1", "-1", "é"], 1500
    frame = pl.DataFrame(
        {
            "learner": rng.choice(names, size),
            "question": [[*names, None][place] for place in rng.integers(7, size=size)],
            "concepts": [rng.choice(names, rng.integers(4), replace=False).tolist() for _ in range(size)],
            "correct": rng.integers(2, size=size),
            "time": rng.integers(10**6, size=size) + (1_600_000_000 if seed else 0),
        }
    )
    log = read_log(frame.drop([[], [], ["time"], ["question"], ["concepts"], ["question", "time"]][seed]))
    assert "Split the learners anew" in write_pykt(log, tmp_path / "out")[0]
    # Reading falls back on each kind of file in turn.
    for gone in ("*d_quelevel.csv", "*_quelevel.csv", "train_valid.csv", "test.csv", "nothing"):
        copy = read_log(tmp_path / "out")
        assert replace(copy, fold=None).to_frame().equals(log.to_frame())
        assert np.count_nonzero(copy.fold == -1) == 1
        for file in (tmp_path / "out").glob(gone):
            file.unlink()


def test_pykts_lists_may_be_extras_and_very_long(save):
    count = 20_000
    lists = ([5] * count, [1] * count, range(10**12, 10**12 + count), range(count))
    cells = ",".join('"' + ",".join(map(str, each)) + '"' for each in lists)
    log = read_log(
        save("test.csv", f"uid,concepts,responses,timestamps,usetimes\n1,{cells}\n"), after="usetimes"
    )
    assert log.after["usetimes"].to_list() == list(range(count))


def test_windows_are_refused(save):
    text = 'uid,concepts,responses,selectmasks\n1,"1,2,3","1,0,1","1,1,1"\n1,"2,3,4","0,1,1","-1,-1,1"\n'
    with pytest.raises(InputError, match="overlapping windows"):
        read_log(save("test_window_sequences.csv", text))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("2\n7,8\n1,0\n1\n7\n1\n", "a-000001::7:1 a-000001::8:0 a-000002::7:1"),
        ("2\r\n7,8,\r\n1,0,\r\n\r\n1\r\n7,\r\n1,", "a-000001::7:1 a-000001::8:0 a-000002::7:1"),
        ("0,55\n7,8\n1,0\n1,66\n7\n1\n", "55::7:1 55::8:0 66::7:1"),
        ("0,55\n3,4\n1,0\n1,0\n1,66\n3\n1\n1\n", "55:3:1:1 55:4:0:0 66:3:1:1"),
        ("55\n3,3,4\n7,8,7\n1,1,0\n", "55:3:7+8:1 55:4:7:0"),
        ("55,2\nNA\n7_8,7\n1,0\nNA\nNA\n66,1\nNA\n7\n1\nNA\nNA\n", "55::7+8:1 55::7:0 66::7:1"),
        ("1\r7\r1\r", "a-000001::7:1"),
    ],
    ids=["three", "untidy", "three with ids", "four", "one row per concept", "six", "one answer"],
)
def test_blocks_of_lines(save, text, expected):
    rows = events(read_log(save("a.txt", text)))
    assert [f"{a}:{q or ''}:{'+'.join(c)}:{y}" for a, q, c, y in rows] == expected.split()


@pytest.mark.parametrize("broken", ["3\n7,8,9\n1,0\n", "3\n7,8,9\n", "3\n7,8,9\n1,2,0\n"])
def test_a_broken_block_is_named(save, broken):
    with pytest.raises(InputError, match="row 4: a learner's block"):
        read_log(save("a.txt", "3\n7,8,9\n1,0,1\n" + broken))


KT1 = "timestamp,solving_id,question_id,user_answer,elapsed_time\n"
STEPS = "Row\tAnon Student Id\tProblem Name\tStep Name\tCorrect First Attempt\tKC(Default)\n"
EEDI = "QuestionId,UserId,AnswerId,IsCorrect,CorrectAnswer,AnswerValue\n5,u,9,0,2,3\n6,u,8,1,1,1\n"
FOLDERS = {
    "ednet": (
        {
            "KT1/u1.csv": KT1 + "1565332027449,1,q1,a,1\n1565332037449,2,q2,a,1\n",
            "KT1/u2.csv": KT1 + "1565332027449,1,q2,b,1\n",
            "contents/questions.csv": "question_id,bundle_id,correct_answer,tags\nq1,b1,a,5;12\nq2,b1,b,-1\n",
        },
        [("u1", "q1", ["12", "5"], 1), ("u1", "q2", [], 0), ("u2", "q2", [], 1)],
    ),
    "riiid": (
        {
            "train.csv": "timestamp,user_id,content_id,content_type_id,task_container_id,answered_correctly\n"
            "0,u,5,0,0,1\n900,u,5,1,1,-1\n56943,u,7,0,2,0\n",
            "questions.csv": "question_id,bundle_id,correct_answer,part,tags\n5,5,0,1,51 131\n7,7,1,1,\n",
            "lectures.csv": "lecture_id,tag,part,type_of\n5,159,5,concept\n",
        },
        [("u", "5", ["131", "51"], 1), ("u", "7", [], 0)],
    ),
    "kdd cup": (
        {
            "algebra_2005_2006_train.txt": STEPS + "1\tu\tP\tx=2\t1\tadd~~halve\n",
            "algebra_2005_2006_test.txt": STEPS + "2\tu\tP\tx=3\t\tadd\n",
            "algebra_2005_2006.txt": "Row\tCorrect First Attempt\n2\t\n",
        },
        [("u", "P / x=2", ["add", "halve"], 1)],
    ),
    "eedi": (
        {
            "data/train_data/train_task_1_2.csv": EEDI,
            "data/metadata/answer_metadata_task_1_2.csv": "AnswerId,DateAnswered,Confidence\n"
            "8.0,2020-03-11 08:00:00.000,\n9.0,2020-03-12 08:00:00.000,\n,2020-03-12 08:00:00.000,\n",
            "data/metadata/question_metadata_task_1_2.csv": "QuestionId,SubjectId\n"
            '5,"[3, 32, 33]"\n6,"[3, 32]"\n',
            "data/metadata/subject_metadata.csv": "SubjectId,Name,ParentId,Level\n"
            '3,Maths,NULL,0\n32,"Number, whole",3,1\n33,BIDMAS,32,2\n',
        },
        [("u", "6", ["Number, whole"], 1), ("u", "5", ["BIDMAS"], 0)],
    ),
    "ptadisc": (
        {
            "response_log.csv": "submission_id,user_id,create_at,score,problem_set_problem_id,status\n"
            "1,u,2015/10/13 16:47,2,11,ACCEPTED\n2,u,2015/10/14 16:47,0,12,WRONG_ANSWER\n",
            "problem_info.csv": "problem_set_problem_id,problem_id,knowledge_id,full_score\n"
            "11,p,1,2\n11,p,2,2\n12,p,1,2\n",
            "knowledge_concept_all.csv": "knowledge_point_id,name,parent_id\n1,循环,-1\n2,数组,1\n",
        },
        [("u", "p", ["循环", "数组"], 1), ("u", "p", ["循环", "数组"], 0)],
    ),
}


@pytest.mark.parametrize("publisher", FOLDERS)
def test_publishers_folders(save, tmp_path, publisher):
    files, expected = FOLDERS[publisher]
    for name, text in files.items():
        save(name, text)
    assert events(read_log(tmp_path)) == expected


def test_a_folder_that_only_has_a_publishers_file_names_is_read_whole(save, tmp_path):
    names = [*(f"class_test{number}" for number in range(1, 7)), "train_valid", "train", "questions", "u1"]
    for name in names:
        save(f"{name}.csv", f"learner,question,correct\nada,{name},1\n")
    assert len(read_log(tmp_path)) == len(names)


def test_ednet_names_the_file_and_row_of_a_mistake(save, tmp_path):
    for name, text in FOLDERS["ednet"][0].items():
        save(name, text.replace("1565332037449", "soon"))
    with pytest.raises(InputError, match=r"u1\.csv, row 3: 'soon'"):
        read_log(tmp_path / "KT1")


def test_eedis_answers_alone_have_no_order(save):
    path = save("train_task_1_2.csv", EEDI)
    with pytest.raises(InputError, match="--time-column none"):
        read_log(path)
    assert len(read_log(path, time="none")) == 2


@pytest.mark.parametrize("out", ["out.csv", "out.parquet"])
def test_a_log_of_many_parts_converts_to_one_table(command, monkeypatch, out):
    frame = kt.simulate(learners=9, events=10, bundle_size=2).log.to_frame()
    frame.write_parquet("log.parquet")
    monkeypatch.setattr("knowtrace.data.log.PART_EVENTS", 20)
    assert command("datasets", "convert", "log.parquet", "--out", out, "--json").json["events"] == len(frame)
    assert kt.read_log(out).to_frame().equals(kt.read_log(frame).to_frame())
