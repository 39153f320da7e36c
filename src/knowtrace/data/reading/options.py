"""The options of `read_log`. Each is also a command-line flag."""

from collections.abc import Mapping
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from knowtrace.errors import InputError

ROLES = ("learner", "question", "concept", "correct", "time", "order", "event_id", "bundle", "fold")
DateOrder = Literal["dmy", "mdy"]
TimeUnit = Literal["s", "ms", "us", "ns", "days"]
RowOrder = Literal["oldest-first", "newest-first"]
Defaults = dict[str, Any]
RELATIVE = "relative_clock"  # in a log's `reading`: its times count from a start of their own
OFF = "none"  # as a column or a separator: do not look for one


class ReadOptions(BaseModel):
    """How to read a log. Whatever is left out is recognised from the file."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    learner: str | None = Field(default=None, description="The column that names the learner.")
    question: str | None = Field(default=None, description="The column that names the question, or 'none'.")
    concept: str | None = Field(default=None, description="The column that names the concepts, or 'none'.")
    correct: str | None = Field(
        default=None, description="The column that says whether the answer was right."
    )
    time: str | None = Field(default=None, description="The column with the time of the answer, or 'none'.")
    order: str | None = Field(
        default=None, description="A column of numbers that orders the answers, or 'none'."
    )
    event_id: str | None = Field(
        default=None, description="A column shared by the rows of one event, or 'none'."
    )
    bundle: str | None = Field(
        default=None, description="A column shared by answers submitted together, or 'none'."
    )
    fold: str | None = Field(default=None, description="The column with each learner's fold, or 'none'.")
    before: list[str] = Field(default=[], description="Extra columns that are known before the answer.")
    after: list[str] = Field(default=[], description="Extra columns that are known only after the answer.")
    concept_separator: str | None = Field(
        default=None,
        min_length=1,
        description="What separates the concepts in one cell, or 'none'. Default: ~~",
    )
    questions: str | None = Field(
        default=None,
        description="A file of questions: their concepts (a table or a Q-matrix), text and routes.",
    )
    concept_tree: str | None = Field(
        default=None, description="A file of each concept's parent: a table or JSON."
    )
    question_columns: list[str] = Field(
        default=[], description="In a gradebook, the columns that are questions. Patterns such as 'Q*' work."
    )
    pass_mark: float | None = Field(default=None, description="The lowest score that counts as right.")
    date_order: DateOrder | None = Field(
        default=None, description="Whether 01/02/2024 has the day or the month first."
    )
    time_unit: TimeUnit | None = Field(
        default=None, description="The unit of times that are numbers; 'days' is a spreadsheet's serial date."
    )
    row_order: RowOrder | None = Field(
        default=None,
        description="Which way rows with tied times, or with none, run: oldest-first or newest-first.",
    )
    missing: list[str] = Field(
        default=[], description="Cell values that stand for an empty cell, such as NA."
    )
    encoding: str | None = Field(default=None, description="The encoding of a text file, such as cp1251.")
    sheet: str | None = Field(default=None, description="The sheet of a workbook that holds the log.")

    def given(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude_defaults=True)


class Settings(ReadOptions):
    """The options in force, and an earlier log's. Each step decides whether a remembered option fits."""

    remembered: ReadOptions = Field(default=ReadOptions(), exclude=True)
    was_relative: bool = Field(default=False, exclude=True)  # the earlier log's clock

    def over(self, defaults: Defaults) -> Self:
        """These options, with the gaps filled from `defaults`."""
        # The user's earlier choice wins over an export's, unless it is in points and the export has shares.
        if self.remembered.pass_mark is not None and self.remembered.pass_mark <= 1:
            defaults = {name: value for name, value in defaults.items() if name != "pass_mark"}
        if defaults.get("time_unit") and self.remembered.time_unit:
            defaults = defaults | {"time_unit": self.remembered.time_unit}
        return self.model_copy(update=defaults | self.given())

    def for_bank(self) -> Self:
        """For opening the file of questions, where the log's sheet means nothing."""
        return self.model_copy(
            update={"sheet": None, "remembered": ReadOptions(encoding=self.remembered.encoding)}
        )


def flag(option: str) -> str:
    """An option's name on the command line."""
    return "--" + option.replace("_", "-") + ("-column" if option in ROLES else "")


def settings_of(options: Mapping[str, Any], remembered: Mapping[str, Any]) -> Settings:
    earlier = checked({name: value for name, value in remembered.items() if name in ReadOptions.model_fields})
    return Settings(
        **checked(options).given(), remembered=earlier, was_relative=bool(remembered.get(RELATIVE))
    )


def checked(options: Mapping[str, Any]) -> ReadOptions:
    values = {name: value for name, value in options.items() if value is not None}
    for name, field in ReadOptions.model_fields.items():
        if field.default == [] and isinstance(values.get(name), str):
            values[name] = [values[name]]
    try:
        return ReadOptions(**values)
    except ValidationError as error:
        problem = error.errors()[0]
        name = str(problem["loc"][0])
        if name not in ReadOptions.model_fields:
            known = ", ".join(ReadOptions.model_fields)
            raise InputError(f"There is no reading option {name!r}. The options are {known}.") from error
        raise InputError(f"{flag(name)} cannot be {problem['input']!r}. {problem['msg']}.") from error
