CREATE TABLE t (k INT, val STRING, n INT, d INT) WITH ('path' = 't', 'format' = 'csv', 'source.monitor-interval' = '20ms');
SELECT SUM(n / d) FILTER (WHERE k = 1) + MAX(n / d) FILTER (WHERE k = 2) AS total FROM t;
