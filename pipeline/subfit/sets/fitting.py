"""Fits the members of a set. Those that would outgrow memory together take turns."""

from collections.abc import Mapping
from copy import copy
from dataclasses import dataclass
from functools import cached_property, partial
from typing import cast

from subfit.arrays import Label
from subfit.design.encoding.variables import Variables
from subfit.document import Document
from subfit.document.rows import FilesRead
from subfit.engine import fit_job
from subfit.execution.driver import Steps, drive
from subfit.execution.passes import Passes
from subfit.execution.stopwatch import Stopwatch
from subfit.job.schema import Job
from subfit.results.writeup import files_read, write_up
from subfit.sets.census import Groups, require_room
from subfit.sets.members import Member, of_all_rows, of_groups
from subfit.sets.sharing import adapted, attempt, in_step, in_turns
from subfit.sets.splitting import split, within
from subfit_io.errors import SubfitError

MODEL_VALUES, GROUP_VALUES = 96_000_000, 32_000_000
"""Numbers that the fits of one turn keep: room for five of the widest models, or 256 MB for groups."""

Key = tuple[str | None, Label | None]
"""A fit's model and group."""
Outcomes = dict[Key, Document | SubfitError]
Models = dict[str | None, tuple[Job, Variables]]


@dataclass(frozen=True)
class Fitter:
    passes: Passes
    watch: Stopwatch
    groups: Groups | None

    def fit(self, models: Models, *, complete: bool = False) -> Outcomes:
        """With `complete`, the groups' levels are counted on complete rows from the start."""
        own = {name: self.passes.counted_apart(variables.columns) for name, (_, variables) in models.items()}
        scans = [
            attempt(self._members(*models[name], own[name], len(models), complete), own[name])
            for name in models
        ]
        outcomes: Outcomes = {}
        members: dict[Key, Member] = {}
        for name, found in zip(models, drive(self.passes, in_step(scans, self.passes)), strict=True):
            if isinstance(found, SubfitError):
                outcomes[name, None] = found
            else:
                members |= {(name, member.group): member for member in found}
        fitted = self._in_turns(members, own)
        outcomes |= {key: fitted[key] for key in members}
        again = {name: model for name, model in models.items() if _level_vanished(outcomes, name)}
        return replaced(outcomes, self.fit(again, complete=True)) if again and not complete else outcomes

    @cached_property
    def _files(self) -> FilesRead | None:
        return files_read(self.passes.source.inventory)

    def _members(
        self, job: Job, variables: Variables, passes: Passes, models: int, complete: bool
    ) -> Steps[list[Member]]:
        if self.groups is None:
            return of_all_rows(job, variables, passes, models)
        labels = self.groups.labels
        return of_groups(job, variables, passes, models * len(labels), labels, complete=complete)

    def _in_turns(self, members: Mapping[Key, Member], counted: Mapping[str | None, Passes]) -> Outcomes:
        require_room(len(members), sum(member.model.size**2 for member in members.values()))
        keys, groups, outcomes = list(members), self.groups, dict[Key, Document | SubfitError]()
        if groups:  # if the data are sorted by group, a turn then reads only its own stretch
            keys.sort(key=lambda key: groups.spans[cast(Label, key[1])])
        for turn in in_turns(
            keys, [members[key].holds for key in keys], GROUP_VALUES if groups else MODEL_VALUES
        ):
            steps = in_step([self._fitted(members[key], copy(counted[key[0]])) for key in turn], self.passes)
            if groups:
                steps = adapted(steps, partial(split, self.passes.source, groups))
            outcomes |= zip(turn, drive(self.passes, steps), strict=True)
        return outcomes

    def _fitted(self, member: Member, passes: Passes) -> Steps[Document | SubfitError]:
        def steps() -> Steps[Document]:
            fit = yield from fit_job(member.job, passes, member.scan, member.company)
            return (yield from write_up(member.job, fit, self.watch, self._files))

        tried = attempt(steps(), passes)
        return tried if member.group is None else adapted(tried, partial(within, member.group))


def replaced(outcomes: Outcomes, later: Outcomes) -> Outcomes:
    """With the later outcomes of some models in place of all their earlier ones."""
    models = {name for name, _ in later}
    return {key: each for key, each in outcomes.items() if key[0] not in models} | later


def _level_vanished(outcomes: Outcomes, model: str | None) -> bool:
    """Whether no group has some level or class, which may then occur only on incomplete rows."""
    own = [each for (name, _), each in outcomes.items() if name == model]
    fits = [each for each in own if isinstance(each, Document)]
    absent = [
        {(name, label) for name, labels in fit.design.absent.items() for label in labels} for fit in fits
    ]
    return any(fit.rows.missing for fit in fits) and bool(set.intersection(*absent))
