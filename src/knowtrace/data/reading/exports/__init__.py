"""Platforms' exports and publishers' files, recognised by their headers.

A recogniser returns None for a table that is not its own. Otherwise it leaves the table with one row per
answer, and returns the options that read it. The user's options win over those.
"""

from knowtrace.data.reading.bank import Bank
from knowtrace.data.reading.exports import datashop, forms, gradebooks, maxima, publishers, sequences, xapi
from knowtrace.data.reading.options import Settings
from knowtrace.data.reading.table import Table

RECOGNISERS = {
    "sequences of answers, a learner or chunk at a time": sequences.recognise,
    "a DataShop or KDD Cup export": datashop.recognise,
    "xAPI statements": xapi.recognise,
    "ASSISTments 2009": publishers.assistments_2009,
    "ASSISTments 2012": publishers.assistments_2012,
    "ASSISTments 2015": publishers.assistments_2015,
    "ASSISTments 2017": publishers.assistments_2017,
    "EdNet KT1": publishers.ednet,
    "Riiid's train.csv": publishers.riiid,
    "PTADisc's response log": publishers.ptadisc,
    "PTADisc's Comp, as the DKT2 paper reads it": publishers.comp,
    "Eedi's answers": publishers.eedi,
    "a Moodle grades report": gradebooks.moodle,
    "a Canvas student analysis": gradebooks.canvas,
    "a Google Forms quiz": forms.google,
    "a Microsoft Forms quiz": forms.microsoft,
    "a gradebook with one column per question": gradebooks.any_gradebook,
    "scores out of a maximum": maxima.recognise,
}


def unfold_export(table: Table, options: Settings, bank: Bank | None) -> Settings:
    for description, recognise in RECOGNISERS.items():
        if (defaults := recognise(table, options)) is not None:
            table.notes.insert(0, f"Read as {description}.")
            options = options.over(defaults)
            break
    if options.correct == publishers.KEYED_ANSWER:
        publishers.mark_by_key(table, bank)
    return options
