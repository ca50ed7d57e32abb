-- Appends the flights to a Delta table in out/flights_delta, which it creates if it is missing.
-- Each run is one commit. It then counts the flights of each airport, now and as of the first run.

CREATE TABLE lake (carrier STRING, dest STRING, dep_delay DOUBLE, departure TIMESTAMP(3), origin STRING)
PARTITIONED BY (origin)
WITH ('connector' = 'delta', 'table-path' = 'out/flights_delta');

INSERT INTO lake SELECT carrier, dest, dep_delay, departure, origin FROM 'testdata/flights';

SELECT origin, latest.flights, first_run.flights AS after_first_run
FROM (SELECT origin, COUNT(*) AS flights FROM lake GROUP BY origin) latest
JOIN (SELECT origin, COUNT(*) AS flights FROM lake /*+ OPTIONS('versionAsOf' = '1') */ GROUP BY origin) first_run
USING (origin)
ORDER BY origin;
