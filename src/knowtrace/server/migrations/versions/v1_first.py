"""Learners, events, cached states and waiting predictions. Times are microseconds since 1970."""

from alembic import op
from sqlalchemy import BigInteger, Column, Double, ForeignKey, Integer, LargeBinary, SmallInteger, Text, text

revision = "1"
down_revision = None


def upgrade() -> None:
    def owner() -> Column[int]:
        reference = ForeignKey("knowtrace_learners.id", ondelete="CASCADE")
        return Column("learner", BigInteger, reference, primary_key=True, autoincrement=False)

    op.create_table(
        "knowtrace_learners",
        Column("id", BigInteger().with_variant(Integer, "sqlite"), primary_key=True),
        Column("name", Text, nullable=False, unique=True),
        Column("events", BigInteger, nullable=False),
        Column("received", BigInteger, nullable=False),  # of the last event
        Column("active_hour", Integer, nullable=False, index=True),  # coarse, so its index seldom changes
        sqlite_autoincrement=True,
    )
    op.create_table(
        "knowtrace_events",
        owner(),
        Column("number", BigInteger, primary_key=True, autoincrement=False),  # in the order of arrival
        Column("received", BigInteger, nullable=False),
        Column("time", BigInteger),
        Column("p", Double),  # the prediction that was served before the answer
        Column("correct", SmallInteger, nullable=False),
        Column("id", Text),
        Column("question", Text),
        Column("concepts", Text),  # a JSON list
        Column("bundle", Text),
        Column("extras", Text),  # a JSON object
        Column("model", Text),  # that made the prediction
        sqlite_with_rowid=False,
    )
    named = text("id IS NOT NULL")
    op.create_index(
        "ix_knowtrace_events_id",
        "knowtrace_events",
        ["learner", "id"],
        unique=True,
        sqlite_where=named,
        postgresql_where=named,
    )
    op.create_table(
        "knowtrace_states",
        owner(),
        Column("model", Text, primary_key=True),
        Column("number", BigInteger, nullable=False),  # of the last event in it
        Column("received", BigInteger, nullable=False),  # of that event
        Column("snapshot", LargeBinary, nullable=False),
    )
    op.create_table(
        "knowtrace_predictions",
        Column("learner", LargeBinary, primary_key=True),  # a digest of the name, which may have no events
        Column("item", Text, primary_key=True),
        Column("model", Text, nullable=False),
        Column("p", Double, nullable=False),
        Column("made", BigInteger, nullable=False, index=True),
        sqlite_with_rowid=False,
    )
