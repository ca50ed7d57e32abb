"""Runs random composed queries on sakia, and compares each result with DuckDB's. See docs/random-queries.md.

A seed goes through the modules in this order:

    tables      draws three tables
    generate    draws a query over them, as a `case.Case` written in the two dialects of `sql`
    oracle      computes the right answer in DuckDB, with `policy_model` for policy windows
    shapes      draws the ways to run the query: mode, parallelism, micro-batch size, resumes
    files       writes the tables as files
    runner      starts sakia, and `answers` reads what it prints
    check       judges each run
    shrink      makes a faulty case smaller, and `fault` saves it as a folder
    summary     counts the results

`trial` takes one seed through these steps, and `__main__` is the command line.
"""
