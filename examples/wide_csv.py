"""Fits a CSV file that has one row a unit, and prints the model's summary.

A role is a list of columns or shell patterns. NAME=PATTERN makes a group: one variable measured
at several sites, in the file's column order. With no roles, the fit is a graphical model.

    python examples/wide_csv.py wages.csv --id man --interventions 'union=a_*' --outcomes 'wage=y_*'
"""

import argparse
import fnmatch
import sys

import pandas as pd

import elsewise as ew

ROLES = ("interventions", "outcomes", "covariates", "proxies")


def select(words: list[str] | None, columns: list[str]) -> list[str] | dict[str, list[str]] | None:
    """A list of columns, or groups if any word names one. A word that matches nothing is kept."""
    if words is None:
        return None
    groups: dict[str, list[str]] = {}
    for word in words:
        name, _, pattern = ("", "", word) if word in columns else word.rpartition("=")
        for column in (
            [pattern] if pattern in columns else fnmatch.filter(columns, pattern) or [pattern]
        ):
            groups.setdefault(name or column, []).append(column)
    return groups if any(group != [name] for name, group in groups.items()) else list(groups)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("path")
    parser.add_argument("--id", help="a column that names the units")
    for role in ROLES:
        parser.add_argument(f"--{role}", nargs="*", metavar="COLUMNS")
    parser.add_argument("--nothing-hidden", action="store_true", help="adjust for covariates only")
    parser.add_argument("--complete-rows", action="store_true", help="drop rows with empty cells")
    arguments = parser.parse_args()

    try:
        table = pd.read_csv(arguments.path, index_col=arguments.id)
        if arguments.complete_rows:
            print(f"Dropping {table.isna().any(axis=1).sum()} of {len(table)} rows")
            table = table.dropna()
        roles = {role: select(getattr(arguments, role), list(table.columns)) for role in ROLES}
        fields = ew.Shared() if arguments.nothing_hidden else ew.LowRank()
        print(ew.fit(table, **roles, unit_fields=fields).summary())
    except (OSError, TypeError, ValueError, ew.ConvergenceError) as error:
        sys.exit(f"{arguments.path}: {error}")


if __name__ == "__main__":
    main()
