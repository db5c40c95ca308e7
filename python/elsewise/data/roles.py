"""Which columns are interventions, outcomes, covariates and proxies."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

from elsewise.data.tables import Table, suggestion

Names: TypeAlias = tuple[Hashable, ...]
Selection: TypeAlias = Hashable | Iterable[Any] | Mapping[Any, Iterable[Any]] | None


@dataclass(frozen=True)
class Role:
    """Table columns in the order given. A group is one variable measured at several sites."""

    names: Names = ()
    groups: tuple[tuple[Hashable, Names], ...] = ()

    @classmethod
    def parse(cls, selection: Selection, table: Table) -> Role:
        if not isinstance(selection, Mapping):
            return cls(_names(selection, table))
        groups = tuple((name, _names(columns, table)) for name, columns in selection.items())
        for name, columns in groups:
            if not columns:
                raise ValueError(f"Group {name!r} has no columns. List them, or leave it out.")
        return cls(tuple(name for _, columns in groups for name in columns), groups)

    @property
    def variables(self) -> dict[Hashable, Names]:
        """The groups, or if there are none each column alone."""
        return dict(self.groups) or {name: (name,) for name in self.names}

    @property
    def known(self) -> dict[Hashable, Names]:
        """All that a caller may name: each column, and each group."""
        return {name: (name,) for name in self.names} | dict(self.groups)

    @property
    def repeated(self) -> tuple[tuple[Hashable, Names], ...]:
        """The groups with more than one site."""
        return tuple(group for group in self.groups if len(group[1]) > 1)


@dataclass(frozen=True)
class Roles:
    """`used` lists every column of the model, for one-row units in the table's order."""

    used: Names
    interventions: Role
    outcomes: Role
    covariates: Role
    proxies: Names = ()
    conditioning: Names = ()
    unit: Names = ()
    time: Hashable = None
    """These two are a panel's alone."""
    cluster: Names = ()
    """The columns that together label groups of units whose errors may be dependent."""
    weights: Hashable = None
    strata: Names = ()
    """In a panel, columns whose labels each have period effects of their own."""
    anticipation: int = 0
    """How many periods before a panel's unit adopts already count as treated."""
    states: Names = ()
    """In a panel, columns that come before a period's interventions and respond to earlier ones."""
    responding: Names = ()
    """The states that were given as covariates."""

    @classmethod
    def parse(
        cls,
        table: Table,
        *,
        interventions: Selection = None,
        outcomes: Selection = None,
        covariates: Selection = None,
        proxies: Selection = None,
        condition_on: Selection = None,
        cluster: Any = None,
        weights: Hashable = None,
    ) -> Roles:
        selections = {
            "interventions": interventions,
            "outcomes": outcomes,
            "covariates": covariates,
            "proxies": proxies,
        }
        roles = {role: Role.parse(selection, table) for role, selection in selections.items()}
        conditioning = Role.parse(condition_on, table).names
        taken = _role_of_each({role: parsed.names for role, parsed in roles.items()})
        for name in conditioning:
            if taken.setdefault(name, "condition_on") in ("outcomes", "proxies"):
                raise ValueError(
                    f"Column {name!r} is in both {taken[name]} and condition_on, but "
                    f"{taken[name]} need a conditional of their own. Choose one role."
                )
        design = cls((), Role(), Role(), Role()).sampled(cluster, weights)
        if covariates is None:
            rest = (n for n in table.names if n not in taken and n not in design.sampling)
            roles["covariates"] = Role(tuple(rest))
            taken |= dict.fromkeys(roles["covariates"].names, "covariates")
        used = tuple(name for name in table.names if name in taken)
        parsed_roles = cls(
            used,
            roles["interventions"],
            roles["outcomes"],
            roles["covariates"],
            roles["proxies"].names,
            conditioning,
        ).sampled(cluster, weights)
        parsed_roles._check()
        return parsed_roles

    @classmethod
    def parse_panel(cls, table: Table, unit: Any, time: Hashable, **given: Selection) -> Roles:
        if any(isinstance(selection, Mapping) for selection in given.values()):
            raise TypeError("A panel takes lists of columns, not groups: its rows are the sites.")
        names = {role: _names(selection, table) for role, selection in given.items()}
        if not names["outcomes"]:
            raise ValueError("`outcomes` is empty. Name at least one column.")
        if not (unit := tuple(unit) if isinstance(unit, list) else (unit,)):
            raise ValueError("`unit` is empty. Name the column or columns that identify a unit.")
        _role_of_each({"unit": unit, "time": (time,), **names})
        return cls.of_panel(unit, time, **names)

    @classmethod
    def of_panel(
        cls,
        unit: Names,
        time: Hashable,
        outcomes: Names,
        interventions: Names,
        covariates: Names,
        states: Names = (),
    ) -> Roles:
        used = states + outcomes + interventions + covariates
        roles = Role(interventions), Role(outcomes), Role(covariates)
        return cls(used, *roles, unit=unit, time=time, states=states)

    def with_responding(self, names: Names) -> Roles:
        """With these covariates as states."""
        rest = Role(tuple(name for name in self.covariates.names if name not in names))
        return replace(self, covariates=rest, states=self.states + names, responding=names)

    def sampled(self, cluster: Any, weights: Hashable, strata: Any = None) -> Roles:
        """With how the units were sampled. These columns may have another role too."""
        if not isinstance(weights, Hashable):
            raise TypeError(f"`weights` names a column, but got a {type(weights).__name__}.")
        cluster, strata = _listed("cluster", cluster), _listed("strata", strata)
        return replace(self, cluster=cluster, weights=weights, strata=strata)

    @property
    def sampling(self) -> Names:
        return self.cluster + self.strata + (self.weights,) * (self.weights is not None)

    @property
    def modelled(self) -> Names:
        """A panel's estimators take these for its outcomes."""
        return self.states + self.outcomes.names

    @property
    def dynamic(self) -> Names:
        """The columns that have lags in a panel."""
        return self.modelled + self.interventions.names

    @property
    def groups(self) -> tuple[tuple[Hashable, Names], ...]:
        return self.covariates.repeated + self.interventions.repeated + self.outcomes.repeated

    @property
    def causal(self) -> bool:
        return bool(self.interventions.names)

    @property
    def grouped(self) -> bool:
        """Whether every intervention and outcome is measured at several sites."""
        return all(
            role.repeated and role.repeated == role.groups
            for role in (self.interventions, self.outcomes)
        )

    def spread_over_groups(self, setting: Any) -> Any:
        """Turns `{group: value}` into a value for each of its columns that has none of its own."""
        if not isinstance(setting, Mapping):
            return setting
        groups = dict(self.covariates.groups + self.interventions.groups + self.outcomes.groups)
        spread = {name: setting[g] for g in setting if g in groups for name in groups[g]}
        return spread | {n: v for n, v in setting.items() if n in self.used or n not in groups}

    def _check(self) -> None:
        if not self.used:
            raise ValueError("The model has no columns. Name at least one.")
        if bool(self.interventions.names) != bool(self.outcomes.names):
            raise ValueError(
                "`interventions` and `outcomes` go together, but only one was given. "
                "Name both, or neither for a graphical model."
            )
        if len(self.proxies) == 1:
            raise ValueError(
                f"One proxy, {self.proxies[0]!r}, cannot be told from a confounder. Give two or "
                "more proxies, or make it a covariate and pass unit_fields=Shared()."
            )
        given = [name for name in self.interventions.names if name in self.conditioning]
        if given and self.proxies:
            raise ValueError(
                f"Intervention {given[0]!r} is in `condition_on`, but proxies work by finding how "
                "the confounder drives it, which needs its conditional. Take it out of there."
            )
        sizes = {name: len(columns) for name, columns in self.groups}
        if len(sizes) < len(self.groups):
            raise ValueError(f"Two groups share a name among {list(sizes)}. Rename one.")
        if len(set(sizes.values())) > 1:
            raise ValueError(
                "Groups are aligned by position, so they need the same number of columns, "
                f"but they have {sizes}."
            )


def _listed(argument: str, given: Any) -> Names:
    if not isinstance(given, Hashable | list):
        raise TypeError(f"`{argument}` names columns, but got a {type(given).__name__}.")
    return (
        tuple(dict.fromkeys(given)) if isinstance(given, list) else (given,) * (given is not None)
    )


def _role_of_each(roles: Mapping[str, Names]) -> dict[Hashable, str]:
    taken: dict[Hashable, str] = {}
    for role, names in roles.items():
        for name in names:
            if name in taken:
                where = (
                    f"twice in {role}" if taken[name] == role else f"in {taken[name]} and {role}"
                )
                raise ValueError(f"Column {name!r} is repeated: it is {where}. List it once.")
            taken[name] = role
    return taken


def _names(selection: Any, table: Table) -> Names:
    """A lone name is a list of one. A tuple is a name if the table has such a column."""
    if selection is None:
        return ()
    lone = isinstance(selection, str) or not isinstance(selection, Iterable)
    if lone or (isinstance(selection, tuple) and selection in table.names):
        selection = [selection]
    elif isinstance(selection, set | frozenset):
        selection = sorted(selection, key=table.position)
    return tuple(table.names[table.position(name)] for name in selection)


def require_exposure(name: Hashable, table: Table, taken: Names) -> None:
    if name not in table.names:
        raise ValueError(f"The exposure {name!r} is not a column. {suggestion(name, table.names)}")
    if name in taken:
        raise ValueError(
            f"The exposure {name!r} has another role, but must be a column that a what-if can hold "
            "as observed. Use Count() without it."
        )
