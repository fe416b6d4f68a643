"""Choose the actions that a run takes, and their order."""

from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from graphlib import TopologicalSorter

from towpath.config.build_models import Select
from towpath.dataform.actions import Action, reachable
from towpath.errors import ConfigError, nearest


class Step:
    """An action, the assertions that it must pass to be published, and the steps that it waits for."""

    def __init__(self, action: Action, gate: Sequence[Action], after: Iterable[Step]) -> None:
        self.action = action
        self.gate = gate
        self.after = list(after)

    def __str__(self) -> str:
        return str(self.action)


def steps_of(actions: Sequence[Action], select: Select) -> list[Step]:
    """Return the steps in dependency order. An action that does not run still orders those on either side of it."""
    excluded = _matching(actions, select.exclude, "exclude")
    chosen = {each for each in _selected(actions, select) - excluded if each.is_runnable}
    gates: dict[Action, list[Action]] = {}
    for each in actions:
        if (model := each.guarded) and model in chosen and each.is_runnable and each not in excluded:
            gates.setdefault(model, []).append(each)
            chosen.discard(each)
    steps: list[Step] = []
    done_by: dict[Action, dict[Step, None]] = {}
    for action in TopologicalSorter({each: each.needs for each in actions}).static_order():
        done_by[action] = {step: None for needed in action.needs for step in done_by[needed]}
        if action in chosen:
            steps.append(Step(action, gates.get(action, []), done_by[action]))
            done_by[action] = {steps[-1]: None}
    if not steps:
        raise ConfigError("No action is left to run. Check `select`.")
    return steps


def _selected(actions: Sequence[Action], select: Select) -> set[Action]:
    if not (select.actions or select.tags):
        return set(actions)
    chosen = _matching(actions, select.actions, "actions") | _matching(actions, select.tags, "tags")
    dependents: dict[Action, list[Action]] = {each: [] for each in actions}
    for action in actions:
        for needed in action.needs:
            dependents[needed].append(action)
    upstream = reachable(chosen, lambda each: each.needs if select.include_deps else [])
    return {*upstream, *reachable(chosen, lambda each: dependents[each] if select.include_dependents else [])}


def _matching(actions: Sequence[Action], patterns: Sequence[str], key: str) -> set[Action]:
    """Return the actions that the patterns under a key of `select` match. `exclude` takes both names and tags."""
    by_name, by_tag = key != "tags", key != "actions"

    def names(action: Action) -> list[str]:
        return [action.target["name"], str(action), action.sql.strip("`")] if by_name else []

    matching: set[Action] = set()
    for pattern in patterns:
        found = {each for each in actions if any(fnmatchcase(name, pattern) for name in names(each))}
        found |= {each for each in actions if by_tag and set(pattern.split("+")) <= set(each.tags)}
        if not found:
            known = sorted({word for each in actions for word in names(each)[:1] + (each.tags if by_tag else [])})
            raise ConfigError(f"`select.{key}`: `{pattern}` matches no action. {nearest(pattern, known)}")
        matching |= found
    return matching
