"""The values a column can take, and so the form of its distribution given the other columns.

Importing a family here registers it. Its conditional is in `cpp/families/`, under the same name.
"""

from elsewise.spec.families.family import Family as Family
from elsewise.spec.families.interval import Interval as Interval
from elsewise.spec.families.levels import Levels as Levels
from elsewise.spec.families.real import Real as Real
from elsewise.spec.families.table import SupportTable as SupportTable

FAMILIES: dict[str, type[Family]] = {family.__name__: family for family in Family.__subclasses__()}
