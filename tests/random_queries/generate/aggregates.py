"""Calls of aggregate functions."""

from ..sql import ARRAY, DECIMAL, DOUBLE, INT, NOTHING, STRING, Sql, listing, sql
from . import expressions, guards
from .builder import Builder


def aggregate(builder: Builder, scope: list[Sql], arrival: Sql | None = None, over: Sql = NOTHING) -> Sql:
    """A call with a scalar result. It may depend on the order of the rows only if `arrival` defines one."""
    random = builder.random
    if random.chance(0.05) and (guard := guards.random_guard(random, scope)):
        function = random.choice(["MIN", "MAX", "COUNT"])
        template = f"{function}({{0}}) FILTER (WHERE {{1}}){{2}}"
        return sql(template, guard.value, guard.safe, over, type=INT, feature="guard: FILTER")
    argument = expressions.value(random, scope)
    functions = ["COUNT(*)", "COUNT", "MIN", "MAX"]
    if argument.type in (INT, DECIMAL, DOUBLE):
        functions += ["SUM"] * 3
    if argument.type in (INT, DECIMAL):
        functions += ["AVG"] * 3
    if arrival:
        functions += ["FIRST_VALUE", "LAST_VALUE"]
    if arrival and argument.type == STRING:
        functions += ["LISTAGG"] * 2
    function = random.choice(functions)
    clauses = sql("{0}{1}", listing(expressions.conditions(random, scope, 0.2), " FILTER (WHERE {0})"), over)
    if function == "COUNT(*)":
        return sql("COUNT(*){0}", clauses, type=INT)
    if arrival and function in ("FIRST_VALUE", "LAST_VALUE", "LISTAGG"):
        return ordered_aggregate(builder, function, argument, clauses, arrival)
    if function == "SUM" and argument.type == INT and not builder.tiny and argument.column_name != "k":
        # A sum has its argument's type. Only the column k is known to be small enough for 32 bits.
        argument = sql("CAST({0} AS BIGINT)", sql("{0}", argument), type=INT)
    rest = "(DISTINCT {0}){1}" if random.chance(0.3) else "({0}){1}"
    template = function + rest
    duck = None
    if function == "SUM" and argument.type == INT:
        duck = f"CAST(SUM{rest} AS BIGINT)"
    elif function == "AVG" and argument.type == INT:
        duck = f"CAST(SUM{rest} // COUNT{rest} AS BIGINT)"
    elif function == "AVG":
        template = f"CAST(AVG{rest} AS DECIMAL(20, 2))"
        duck = f"decimal_mean(SUM{rest}, COUNT{rest})"
    return sql(template, sql("{0}", argument), clauses, duck=duck, type=INT if function == "COUNT" else argument.type)


def ordered_aggregate(builder: Builder, function: str, argument: Sql, clauses: Sql, arrival: Sql) -> Sql:
    """A call of FIRST_VALUE, LAST_VALUE or LISTAGG, which DuckDB must be told to order by `arrival`."""
    template = f"{function}({{0}}){{1}}"
    duck = {
        "FIRST_VALUE": "arg_min({0}, {2}){1}",
        "LAST_VALUE": "arg_max({0}, {2}){1}",
        "LISTAGG": "string_agg({0}, ',' ORDER BY {2}){1}",
    }[function]
    if function == "LISTAGG" and not builder.tiny:  # A later join would copy the long string many times.
        template = f"MD5({template})"
        duck = f"MD5({duck})"
    feature = "aggregate in arrival order"
    return sql(template, sql("{0}", argument), clauses, arrival, duck=duck, type=argument.type, feature=feature)


def array_aggregate(builder: Builder, scope: list[Sql]) -> Sql:
    argument = expressions.value(builder.random, scope, INT)
    duck = "list_sort(list(CAST({0} AS BIGINT)), 'ASC', 'NULLS FIRST')"
    return sql("ARRAY_SORT(ARRAY_AGG(CAST({0} AS BIGINT)))", argument, duck=duck, type=ARRAY, feature="nested types")
