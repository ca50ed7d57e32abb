"""Runs random composed queries on sakia, and compares each result with DuckDB's. See docs/random-queries.md.

A seed goes through the modules in this order:

    tables      generates three tables
    generate    generates a query over them, as a `case.Case` written in the two dialects of `sql`
    oracle      computes the right answer in DuckDB, with `policy_model` for policy windows
    run_config  picks the configurations to run the query in: mode, parallelism, micro-batch size, resumes
    files       writes the tables as files
    runner      starts sakia, and `answers` reads what it prints
    check       compares each run's result with the expected one
    shrink      makes a faulty case smaller, and `fault` saves it as a folder
    summary     counts the results

`trial` takes one seed through these steps, and `__main__` is the command line.
"""
