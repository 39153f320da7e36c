"""Files as teachers' spreadsheets, forms, databases and APIs write them."""

import json

import pytest

from knowtrace.data.reading import read_log
from knowtrace.data.reading.bank import read_bank
from knowtrace.errors import InputError


def answers(log):
    return log.to_frame().select("learner", "question", "correct").rows()


@pytest.mark.parametrize("header", ["First name,Last name", "Name,Surname", "Forename,Family name"])
def test_a_first_name_alone_does_not_name_the_learner(read, header):
    book = read(f"{header},Q1,Q2\nAda,King,1,0\nAda,Moss,0,1\n")
    log = read(f"{header},question,correct\nAda,King,Q1,1\nAda,Moss,Q1,0\n")
    assert book.learner_names.to_list() == log.learner_names.to_list() == ["Ada King", "Ada Moss"]
    assert not any("not used" in note for note in book.notes + log.notes)


def test_a_whole_name_beside_a_surname_stays_as_it_is(read):
    assert read("Name,Surname,Q1,Q2\nAda King,King,1,0\n").learner_names.to_list() == ["Ada King"]


def test_namesakes_are_not_merged_without_a_word(read):
    text = "ID,Name,Q1,Q2\n1,Ada,1,0\n2,Ada,0,1\n3,Bo,1,1\n"
    with pytest.raises(InputError, match=r"'Ada' has several rows.*--learner-column"):
        read(text)
    assert read(text, learner="ID").learner_names.to_list() == ["1", "2", "3"]
    assert "'Ada', are read as one learner" in " ".join(read(text.replace("2,Ada", "1,Ada")).notes)


@pytest.mark.parametrize(
    "text",
    [
        ",Q1,Q2\nAda,1,0\nBo,0,1\n",
        "Full name,Q1,Q2\nAda,1,0\nBo,0,1\n",
        "No.,Student,Period,Q1,Q2\n1,Ada,1,1,0\n2,Bo,1,0,1\n",
        "#,Student,Q1,Q2\n1,Ada,1,0\n2,Bo,0,1\n",
        "Student,EAL,Late,Q1,Q2\nAda,Y,no,1,0\nBo,N,yes,0,1\n",
        "Student,Q1,Q2\nAda,yes,no\nBo,no,yes\n",
        "Student,Q1,Q2\nAda,1,0\nBo,0,1\nTotal correct,1,1\n% correct,50%,50%\n",
        "Student,Q1,Q2\nAda,1,0\nBo,0,1\nCy,abs,EX\n",
        "Student,Q1,Q2\nPoints\xa0Possible,1,1\nAda,1,0\nBo,0,1\nClass\xa0total,1,1\n",
    ],
)
def test_only_marks_of_learners_become_answers(read, text):
    assert answers(read(text)) == [("Ada", "Q1", 1), ("Ada", "Q2", 0), ("Bo", "Q1", 0), ("Bo", "Q2", 1)]


def test_scores_win_over_the_options_chosen(read):
    log = read("Student,Q1,Q1 Score,Q2,Q2 Score,Total Score\nAda,0,1,1,0,1\n")
    assert answers(log) == [("Ada", "Q1 Score", 1), ("Ada", "Q2 Score", 0)]


@pytest.mark.parametrize(
    "text",
    [
        "Student,Q1,Q2\nAnswer key,T,F\nAda,T,F\n",
        "Timestamp,Email Address,Score,Is 7 prime?,Is 9 prime?\n3/14/2024 15:09:11,a@x.org,2 / 2,Yes,No\n",
        "Surname,Email address,Time taken,Response 1,Response 2\nKing,a@x.org,9 mins,True,False\n",
    ],
)
def test_what_learners_chose_is_not_taken_for_marks(read, text):
    with pytest.raises(InputError, match="what each learner answered"):
        read(text)


def test_google_forms(read):
    log = read(
        "Timestamp,Username,Total score,2+2,2+2 [Score],2+2 [Feedback],Why?,Why? [Score],Why? [Feedback]\n"
        "2024/03/14 3:09:11 PM GMT+1,a,2.00 / 3,4,1.00 / 1,,So,1.00 / 2,\n"
        "2024/03/14 3:19:11 PM GMT+1,b,0.00 / 3,1,0.00 / 1,,No,-- / 2,\n"
    )
    assert answers(log) == [("a", "2+2", 1), ("a", "Why?", 0), ("b", "2+2", 0)]
    assert log.bundle.tolist() == [0, 0, 1]
    assert log.time[2] - log.time[0] == 600


def test_microsoft_forms(read):
    text = (
        "ID,Start time,Completion time,Email,Name,Total points,Class,Points - Class,"
        "Is 7 prime?,Points - Is 7 prime?,Is 9 prime?,Points - Is 9 prime?\n"
        "1,3/14/24 15:09:11,3/14/24 15:10:11,a@x.org,Ada,1,1,,No,0,No,1\n"
    )
    assert answers(read(text)) == [("a@x.org", "Is 7 prime?", 0), ("a@x.org", "Is 9 prime?", 1)]
    with pytest.raises(InputError, match="anonymous"):
        read(text.replace("a@x.org", "anonymous"))


@pytest.mark.parametrize("flags", [("1", "0"), ("TRUE", "FALSE")])
@pytest.mark.parametrize("name", ["completed", "submitted"])
def test_a_flag_is_not_the_time(read, name, flags):
    log = read(f"student,question,correct,{name}\na,q,1,{flags[0]}\na,r,0,{flags[1]}\n")
    assert log.time is None
    assert answers(log) == [("a", "q", 1), ("a", "r", 0)]


def test_a_duration_does_not_displace_the_date(read):
    text = "student,question,correct,date,time\na,q,1,2024-03-01,35\na,r,0,2024-03-02,12\n"
    with pytest.raises(InputError, match="'date' could be the time column"):
        read(text)
    assert answers(read(text, time="date")) == [("a", "q", 1), ("a", "r", 0)]
    assert answers(read(text, time="time")) == [("a", "r", 0), ("a", "q", 1)]


def test_attempted_at_orders_the_answers(read):
    log = read("student,question,correct,attempted_at\na,r,0,2024-03-02\na,q,1,2024-03-01\n")
    assert answers(log) == [("a", "q", 1), ("a", "r", 0)]


def test_postgresql_arrays_and_nulls(read):
    log = read('user,item,skills,correct\n1,2,"{a,""b, c""}",1\n1,3,"{a,NULL}",\\N\n1,4,{},0\n')
    assert log.to_frame().select("concepts", "correct").rows() == [(["a", "b, c"], 1), (["a"], None), ([], 0)]
    assert "--missing" in " ".join(read("user,item,skill,correct\n1,2,\\N,1\n").notes)


ROWS = [{"item": "q", "correct": True}, {"item": "r", "correct": False}]


@pytest.mark.parametrize(
    "content",
    [
        {"count": 2, "next": None, "results": [{"user": "a"} | row for row in ROWS]},
        {"success": True, "timestamp": 5, "data": [{"user": "a"} | row for row in ROWS]},
        [{"user": "a", "class": "7b", "answers": ROWS}, {"user": "b", "class": "7b", "answers": []}],
        {"user": "a", "answers": ROWS},
        [{"userId": {"$oid": "a"}} | row for row in ROWS],
        [{"user": "a", "events": [{"item": "x", "time": 1}]} | row for row in ROWS],
    ],
)
def test_json_from_apis_and_document_stores(read, content):
    log = read(json.dumps(content))
    assert answers(log) == [("a", "q", 1), ("a", "r", 0)]
    assert log.time is None


def test_xapi_accounts_on_two_sites_are_two_learners(read):
    statements = [
        {
            "actor": {"account": {"homePage": site, "name": name}},
            "verb": {"id": "http://adlnet.gov/expapi/verbs/answered"},
            "object": {"id": "q"},
            "result": {"success": True},
        }
        for site, name in [("a.org", "1"), ("b.org", "1"), ("a.org", "2"), ("a.org/", "2")]
    ]
    assert read(json.dumps(statements)).learner_names.to_list() == ["2", "a.org 1", "b.org 1"]


def test_a_q_matrix_has_no_concept_named_total(save):
    matrix = save("question,a,b,Total\nq,1,0,1\nr,0,1,1\n", "matrix.csv")
    log = read_log(save("learner,question,correct\na,q,1\na,r,0\n"), questions=matrix)
    assert log.concept_names.to_list() == ["a", "b"]


def test_ids_that_pandas_wrote_as_floats_get_a_note(read):
    text = "user,item,skill,correct\n1,2,7.0,1\n1,3,,0\n"
    assert [note[:27] for note in read(text).notes if "pandas" in note] == ["Every concept ends in '.0',"]
    assert not any("pandas" in note for note in read(text + "1,4,7.1,1\n").notes)


def test_a_markdown_fence_is_no_question(save):
    bank = read_bank(save("```csv\nquestion,concepts\nq1,a\nq2,b\n```\n", "bank.csv"))
    assert bank.questions["question"].to_list() == ["q1", "q2"]
