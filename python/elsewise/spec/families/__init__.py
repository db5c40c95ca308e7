"""The values a column can take, and so the form of its distribution given the other columns.

Importing a family here registers it. Its conditional is in `cpp/families/`.
"""

from elsewise.spec.families.count import Count as Count
from elsewise.spec.families.event import Event as Event
from elsewise.spec.families.family import FAMILIES as FAMILIES
from elsewise.spec.families.family import Family as Family
from elsewise.spec.families.interval import Clipped as Clipped
from elsewise.spec.families.interval import Interval as Interval
from elsewise.spec.families.levels import Levels as Levels
from elsewise.spec.families.logged import Logged as Logged
from elsewise.spec.families.non_negative import NonNegative as NonNegative
from elsewise.spec.families.real import Real as Real
from elsewise.spec.families.table import SupportTable as SupportTable
