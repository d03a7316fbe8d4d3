-- Another schema, other data and other queries than mix.sql has: a library's books, authors and loans.
PRAGMA temp_store = MEMORY;
CREATE TABLE author(id INTEGER PRIMARY KEY, name TEXT, country TEXT);
CREATE TABLE book(id INTEGER PRIMARY KEY, author INTEGER, title TEXT, pages INTEGER, year INTEGER);
CREATE TABLE loan(id INTEGER PRIMARY KEY, book INTEGER, reader INTEGER, day INTEGER);
CREATE INDEX loan_book ON loan(book);

WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 3000)
INSERT INTO author SELECT i, printf('author %x', i * 40503 % 65536), printf('land%d', i * i % 41) FROM n;

WITH RECURSIVE n(i, r) AS (SELECT 1, 7 UNION ALL SELECT i + 1, r * 16807 % 2147483647 FROM n WHERE i < 40000)
INSERT INTO book SELECT i, 1 + r % 3000, printf('on %x, volume %d', r / 11, r % 9), 40 + r / 3 % 900, 1900 + r / 5 % 120 FROM n;

WITH RECURSIVE n(i, r) AS (SELECT 1, 3 UNION ALL SELECT i + 1, r * 69621 % 2147483647 FROM n WHERE i < 90000)
INSERT INTO loan SELECT i, 1 + r % 40000, r / 13 % 5000, r / 17 % 365 FROM n;

CREATE INDEX book_title ON book(title);
CREATE INDEX book_author ON book(author, year);

SELECT country, count(*), max(pages) FROM loan JOIN book b ON b.id = book JOIN author a ON a.id = author
GROUP BY country ORDER BY 2 DESC, 1 LIMIT 8;
SELECT year / 10, count(DISTINCT author), sum(length(title)) FROM book WHERE title LIKE '%a%volume 3' GROUP BY 1;
SELECT count(*) FROM book b WHERE NOT EXISTS (SELECT 1 FROM loan WHERE book = b.id AND day > 100);
SELECT sum(gap) FROM (SELECT day - min(day) OVER (PARTITION BY reader ORDER BY day) AS gap FROM loan WHERE id % 2 = 0);
SELECT reader, sum(pages) AS total FROM loan JOIN book b ON b.id = book GROUP BY reader ORDER BY total DESC, 1 LIMIT 5;

UPDATE book SET title = upper(substr(title, 4)), pages = pages + 2 WHERE year < 1940;
DELETE FROM loan WHERE day % 6 = 1;
SELECT count(*), min(title), sum(pages) FROM book WHERE id IN (SELECT book FROM loan WHERE reader < 2500);
