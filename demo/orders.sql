-- A small shop: fill two tables, index them, and ask for the best regions.
CREATE TABLE customers (id INTEGER PRIMARY KEY, name TEXT, region TEXT);
CREATE TABLE orders (id INTEGER PRIMARY KEY, customer INTEGER, cents INTEGER);

INSERT INTO customers
SELECT value, printf('customer %05d', value), 'region ' || char(65 + value * 7 % 12) FROM generate_series(1, 5000);

INSERT INTO orders
SELECT value, 1 + value * 7919 % 5000, 100 + value * 104729 % 20000 FROM generate_series(1, 200000);

CREATE INDEX orders_by_customer ON orders (customer);

SELECT region, count(*), sum(cents) / 100
FROM orders JOIN customers ON customers.id = customer
GROUP BY region ORDER BY sum(cents) DESC LIMIT 3;
