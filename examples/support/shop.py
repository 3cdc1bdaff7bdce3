"""A small shop in SQLite, with one database for each tenant."""

import sqlite3
from contextlib import closing
from decimal import Decimal
from pathlib import Path
from typing import Any

SETUP = """
CREATE TABLE orders (id TEXT PRIMARY KEY, customer_id TEXT, item TEXT, cents INTEGER);
CREATE TABLE refunds (receipt_id INTEGER PRIMARY KEY, order_id TEXT REFERENCES orders, cents INTEGER);
INSERT INTO orders VALUES
    ('17', 'alice', 'kettle', 8000), ('18', 'alice', 'laptop', 120000), ('23', 'bob', 'lamp', 4500);
"""


class Shop:
    def __init__(self, path: Path) -> None:
        self._path = path
        if not path.exists():
            with closing(sqlite3.connect(path)) as db:
                db.executescript(SETUP)

    def order(self, order_id: str) -> dict[str, Any]:
        query = """SELECT customer_id, item, cents - (SELECT total(cents) FROM refunds WHERE order_id = orders.id)
                   FROM orders WHERE id = ?"""
        for customer_id, item, cents in self._run(query, order_id):
            return {"customer_id": customer_id, "item": item, "refundable": cents / 100}
        return {"customer_id": None}

    def refund(self, order_id: str, amount: Decimal) -> dict[str, Any]:
        query = "INSERT INTO refunds (order_id, cents) VALUES (?, ?) RETURNING receipt_id"
        ((receipt_id,),) = self._run(query, order_id, int(amount * 100))
        return {"receipt_id": receipt_id}

    def refunds(self) -> list[tuple[str, float]]:
        return self._run("SELECT order_id, cents / 100.0 FROM refunds")

    def _run(self, query: str, *values: object) -> list[Any]:
        with closing(sqlite3.connect(self._path)) as db, db:
            return db.execute(query, values).fetchall()
