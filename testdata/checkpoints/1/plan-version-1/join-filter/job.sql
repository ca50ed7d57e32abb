CREATE TABLE t (k INT, val STRING, n INT, d INT) WITH ('path' = 't', 'format' = 'csv', 'source.monitor-interval' = '20ms');
SELECT SUM(l.n * r.d) AS total FROM t AS l JOIN t AS r ON l.k = r.k WHERE CAST(l.val AS INT) > 1;
