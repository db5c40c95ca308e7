"""Fits a CSV file that has one row a unit, and prints the model's summary.

A role is a list of columns or shell patterns. NAME=PATTERN makes a group: one variable measured
at several sites, in the file's column order. With no roles, the fit is a graphical model.

    python examples/wide_csv.py wages.csv --id man --interventions 'union=a_*' --outcomes 'wage=y_*'
"""

import argparse
import csv
import fnmatch
import sys
import warnings

import numpy as np
import pandas as pd

import elsewise as ew

ROLES = ("interventions", "outcomes", "covariates", "proxies")
FORMAT = ("sep", "decimal", "thousands", "encoding", "skiprows", "skipfooter")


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


def read(
    path: str, id_column: str | None, skipfooter: int, **options: str | int | None
) -> pd.DataFrame:
    """The header is read as a row, as pandas would rename a repeated name or shift a long row."""
    options |= {"engine": "python", "skipinitialspace": True}
    header = pd.read_csv(path, header=None, nrows=1, dtype=str, keep_default_na=False, **options)
    with warnings.catch_warnings(action="error", category=pd.errors.ParserWarning):
        table = pd.read_csv(path, index_col=False, skipfooter=skipfooter, **options)
    table.columns = header.iloc[0].str.strip().to_list()
    table = table.loc[table.notna().any(axis=1), table.notna().any() | (table.columns != "")]
    numbers = table.select_dtypes("number")
    if (
        len(table) > 2
        and 2 * np.isclose(2 * numbers.iloc[-1], numbers.sum(), 1e-6, 0).sum() > numbers.shape[1]
    ):
        raise ValueError("The last row holds totals. Leave it out with --skipfooter 1.")
    if id_column is None:
        return table
    if id_column not in table:
        raise ValueError(
            f"There is no column {id_column!r} in the header, which starts {list(table)[:5]}. "
            "If the header is further down, pass --skiprows."
        )
    ids = table[id_column]
    if len(odd := ids[ids.isna() | ids.duplicated()]):
        raise ValueError(f"The id in row {odd.index[0] + 1} is empty or repeated: {odd.iloc[0]}.")
    return table.set_index(id_column)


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
    parser.add_argument("--sep", help="between cells; by default, as in the header")
    parser.add_argument("--decimal", default=".", help="the decimal mark")
    parser.add_argument("--thousands", help="the mark between thousands")
    parser.add_argument("--encoding", default="utf-8-sig")
    parser.add_argument("--skiprows", type=int, default=0, help="lines above the header")
    parser.add_argument("--skipfooter", type=int, default=0, help="lines below the last unit")
    arguments = parser.parse_args()

    try:
        table = read(
            arguments.path, arguments.id, **{name: vars(arguments)[name] for name in FORMAT}
        )
        if arguments.complete_rows:
            print(f"Dropping {table.isna().any(axis=1).sum()} of {len(table)} rows")
            table = table.dropna()
        roles = {role: select(getattr(arguments, role), list(table.columns)) for role in ROLES}
        fields = ew.Shared() if arguments.nothing_hidden else ew.LowRank()
        print(ew.fit(table, **roles, unit_fields=fields).summary())
    except (OSError, TypeError, ValueError, Warning, csv.Error, ew.ConvergenceError) as error:
        sys.exit(f"{arguments.path}: {error}")


if __name__ == "__main__":
    main()
