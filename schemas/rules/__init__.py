"""Every rule on columns. The loaders raise on them and the audit reports them."""

from schemas.rules.identity import identity_rules
from schemas.rules.order import order_rules
from schemas.rules.values import value_rules

RULES = (*value_rules(), *identity_rules(), *order_rules())
