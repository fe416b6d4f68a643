"""What is the same in running a step on any database."""

from abc import ABC, abstractmethod
from contextlib import AbstractContextManager, nullcontext

from towpath.config.destinations import TableDestination
from towpath.databases.base import Session, Target
from towpath.errors import ConfigError, DataError
from towpath.models.actions import Action
from towpath.models.selection import Step
from towpath.publishing import record as records
from towpath.publishing.delivery import Origin
from towpath.summary import Outcome


class Builder(ABC):
    def __init__(self, origin: Origin, location: str | None) -> None:
        self.origin = origin
        self._location = location

    def held_open(self) -> AbstractContextManager[object]:
        """For the length of the run."""
        return nullcontext()

    def run(self, step: Step) -> Outcome:
        action = step.action
        try:
            if action.is_model:
                rows = self._build(action, step)
                return Outcome(str(action), "loaded", rows, rows)
            if action.kind == "assertion":
                self._assert(action)
                return Outcome(str(action), "passed")
            self._operate(action)
            return Outcome(str(action), "loaded")
        except (ConfigError, DataError) as error:
            raise DataError(f"{action.file}: {error}", error.detail) from None

    @abstractmethod
    def _build(self, model: Action, step: Step) -> int:
        """Gives the number of rows written."""

    @abstractmethod
    def _assert(self, assertion: Action) -> None: ...

    @abstractmethod
    def _operate(self, operation: Action) -> None: ...

    def target(self, action: Action) -> Target:
        if "." in action.target["schema"] + action.target["name"]:
            raise ConfigError("a dataset's or table's name cannot hold a dot.")
        options = TableDestination.model_construct(
            database="", table=str(action), mode="replace", location=self._location
        )
        return Target(str(action), options, project=action.target.get("database"))

    def _record(self, session: Session, version: int, rows: str, *, resets: bool) -> None:
        """`rows` is SQL."""
        load_id = self.origin.load_id(session.key)
        records.add_load(session, version + 1, load_id, self.origin.pipeline, resets=resets, counts=(rows, rows, 0))
