"""Which column plays which role."""

import polars as pl

from knowtrace.data.reading.cells import NO_VALUE, SCORES, stripped
from knowtrace.data.reading.options import OFF, ROLES, ReadOptions, flag
from knowtrace.data.reading.table import Table, key_of, listed, quoted

# For each role, tiers of names. A tier is looked at only if no column has a name from those before it.
USUAL_NAMES = {
    "learner": (
        "learner learner_id",
        "user_id user uid student_id student stu_id anon_student_id pupil_id pupil participant_id",
        "username email email_address learner_email student_email user_email pupil_email participant_email "
        "learner_email_address student_email_address user_email_address learner_name student_name name",
        "student_number student_username pupil_name participant participant_name",
        "full_name",
    ),
    "question": (
        "question_id question",
        "problem_id problem item_id item exercise_id exercise qid",
        "question_name problem_name item_name exercise_name task_id task content_id",
    ),
    "concept": (
        "concepts concept concept_name concept_id concept_ids",
        "skills skill skill_name skill_names skill_id skill_ids kcs kc kc_name kc_id kc_ids "
        "knowledge_component knowledge_components knowledge_id",
        "topics topic topic_id tags tag",
    ),
    "correct": (
        "correct",
        "is_correct correctness answered_correctly correct_first_attempt",
        "outcome result success score right label",
        "response responses mark grade points",
    ),
    "time": (
        "time timestamp",
        "datetime ts answered_at submitted_at date_answered event_time answer_time timestamp_ms time_ms",
        "created_at create_at start_time started_at submitted completed_at completed date",
        "attempted_at attempt_date answer_date answered_on submitted_on submission_time submission_date",
    ),
    "order": ("order", "order_id order_index log_id seq"),
    # Not answer_id or response_id: often the chosen option, which would merge a second try into the first.
    "event_id": ("event_id", "interaction_id order_id log_id"),
    "bundle": ("bundle bundle_id", "quiz_attempt quiz_attempt_id"),
    "fold": ("fold",),
}
KNOWN_KEYS = {key_of(name) for tiers in USUAL_NAMES.values() for tier in tiers for name in tier.split()}
FLAG_OR_TIME = ("submitted", "completed")
FLAGS = ["0", "1", "0.0", "1.0", *SCORES]


def known_keys(options: ReadOptions) -> set[str]:
    """The usual names of columns, and those that the options give."""
    given = [*options.before, *options.after, *(getattr(options, role) for role in ROLES)]
    return KNOWN_KEYS | set(map(key_of, filter(None, given)))


def role_keys(role: str, tiers: int | None = None) -> set[str]:
    return {key_of(name) for tier in USUAL_NAMES[role][:tiers] for name in tier.split()}


def is_off(table: Table, column: str | None) -> bool:
    return column is not None and column.lower() in (OFF, "") and column not in table.columns


def named_column(table: Table, name: str, option: str) -> str:
    column = table.find(name)
    if column is None:
        raise table.error(
            f"{flag(option)} names {quoted(name)}, but the columns are {listed(table.columns, 40)}."
        )
    return column


def candidates(table: Table, role: str, taken: set[str] | None = None) -> list[str]:
    """The columns with the best usual name for a role."""
    free = [column for column in table.columns if column not in (taken or ())]
    keys = {column: key_of(table.headers.get(column, column)) for column in free}
    if role == "time":
        free = [name for name in free if keys[name] not in FLAG_OR_TIME or not is_flag(table.frame[name])]
    for tier in USUAL_NAMES[role]:
        if found := [column for name in tier.split() for column in free if keys[column] == key_of(name)]:
            return found
    return []


def is_flag(cells: pl.Series) -> bool:
    if cells.dtype.is_nested() or cells.dtype.is_temporal():
        return False
    text = stripped(cells.drop_nulls().head(1000)).str.to_lowercase()
    return text.is_in(FLAGS).any() and text.is_in(FLAGS + NO_VALUE).all()


def full_name(table: Table) -> str | None:
    """A new column of first name and surname: either alone would merge learners."""
    first = table.find("First name", "Forename", "Given name", "Name")
    last = table.find("Surname", "Last name", "Family name")
    if not first or not last:
        return None
    given, family = (pl.lit(stripped(table[name])) for name in (first, last))
    if key_of(first) == "name" and pl.select(given.str.contains(family, literal=True).all()).item():
        return first
    parts = pl.concat_str(given, family, separator=" ", ignore_nulls=True)
    return table.add(f"{first} + {last}", pl.select(parts).to_series())


def recognise(table: Table, role: str, taken: set[str] | None = None) -> str | None:
    found = candidates(table, role, taken)
    if role == "learner" and not found:
        return full_name(table)
    if role == "learner" and list(map(key_of, found)) == ["name"] and not table.has("First name"):
        return full_name(table) or found[0]
    if len(found) > 1 and not interchangeable(table.frame[found], role):
        raise table.error(f"{listed(found)} could each be the {role} column. Choose with {flag(role)}.")
    return found[0] if found else None


def interchangeable(frame: pl.DataFrame, role: str) -> bool:
    """Whether the choice cannot matter: the columns are copies, or an id and a name for the same things."""
    if role in ("learner", "question", "concept"):
        combinations = frame.n_unique()
        return all(column.n_unique() == combinations for column in frame)
    return all(column.equals(frame.to_series()) for column in frame)


def assign_roles(table: Table, options: ReadOptions, require_answers: bool) -> dict[str, str]:
    """Role -> column, for the roles that the table fills."""
    given = {role: name for role in ROLES if (name := getattr(options, role)) is not None}
    roles = {role: named_column(table, name, role) for role, name in given.items() if not is_off(table, name)}
    taken = {*roles.values(), *filter(None, map(table.find, options.after))}
    extras = set(filter(None, map(table.find, options.before)))
    for role in ROLES:
        # A column named in --before keeps a role only if its name leaves no doubt.
        doubtful = {name for name in extras if key_of(name) not in USUAL_NAMES[role][0].split()}
        if role not in given and (column := recognise(table, role, taken | doubtful)):
            roles[role] = column
    needs = [("learner",), ("question", "concept")] + [("correct",)] * require_answers
    for need in needs:
        if not roles.keys() & need:
            raise table.error(
                f"found no {' or '.join(need)} column among {listed(table.columns, 40)}. "
                f"Name it with {' or '.join(map(flag, need))}."
            )
    return {role: roles[role] for role in ROLES if role in roles}
