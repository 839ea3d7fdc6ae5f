"""Trying a case's settings on its real files, before anything is computed."""

import xarray as xr

from oceanverify.batch.pairs import paired
from oceanverify.batch.plan import OBSERVED, Plan, Task
from oceanverify.batch.scoring import moments_of
from oceanverify.batch.values import unknown
from oceanverify.pairing import NoOverlapError

_TOGETHER = 3  # periods; pairing can tell monthly means from snapshots only by seeing several


def try_out(plan: Plan) -> tuple[dict[str, xr.Dataset], str]:
    """The moments of a few periods, described but not computed; or none, and the reason.

    A mistake in the config shows at both ends of the record, and is raised. A fault at one end,
    or in a file that the error names, is left to fail its own periods.
    """
    tasks = [task for task in plan.tasks if task.can_run and task.files[OBSERVED]]
    count = 1 if plan.are_points else _TOGETHER
    mistakes, obstacle = [], "No period has all the data that it needs."
    for some in (tasks[-count:], tasks[:count]) if tasks else ():
        task = _as_one(some)
        try:
            return _outline(plan, task), ""
        except ValueError as error:
            obstacle = str(error)
            named = any(file.path in obstacle for files in task.files.values() for file in files)
            if not (named or isinstance(error, NoOverlapError)):
                mistakes.append(error)
    if len(mistakes) == 2:
        raise ValueError(f"In the case {plan.name!r}: {mistakes[0]}") from mistakes[0]
    return {}, obstacle


def _as_one(tasks: list[Task]) -> Task:
    files = {role: sorted({f for t in tasks for f in t.files[role]}) for role in tasks[0].files}
    return Task("trial", tasks[0].start, tasks[-1].end, files)


def _outline(plan: Plan, task: Task) -> dict[str, xr.Dataset]:
    pairs, baseline = paired(plan.recipe, task, strictly=True), plan.recipe.case.baseline
    if OBSERVED not in pairs:
        raise NoOverlapError("Only the delayed-mode observations overlap the models.")
    models = pairs[OBSERVED]["model"].values.tolist()
    if baseline not in (None, *models):
        raise ValueError(unknown("model to be the baseline named", baseline, models))
    if baseline and len(models) < 2:
        raise ValueError("A `baseline` needs another model to be compared with.")
    lazy = {
        role: own.assign(forecast=own["forecast"].variable.chunk()) for role, own in pairs.items()
    }
    return moments_of(plan.recipe, lazy)
