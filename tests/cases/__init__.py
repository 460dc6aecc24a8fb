"""A case is a builder in `<diagnosis>/builders.py`, with its report beside it in `<name>.txt` and `.json`.

Most hold two explanations that compete. `@case` states the right one, apart from the snapshots.
"""


def case(cause, culprit=(), certainty=None, *, rule=None):
    """`culprit` is a list of ranks or an operator's name. With no cause, nothing is wrong."""

    def mark(build):
        build.expected = cause, culprit if isinstance(culprit, str) else list(culprit), certainty
        build.rule = rule
        return build

    return mark
