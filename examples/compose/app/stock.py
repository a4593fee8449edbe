"""A shop's stock, kept in PostgreSQL."""

import psycopg2


class Stock:
    """Counts of items, in a table that lasts as long as the connection."""

    def __init__(self) -> None:
        self.cursor = psycopg2.connect(host="db", user="postgres").cursor()
        self.cursor.execute("CREATE TEMP TABLE stock (item text PRIMARY KEY, count int NOT NULL)")

    def add(self, item: str, count: int) -> None:
        self.cursor.execute(
            "INSERT INTO stock VALUES (%s, %s)"
            " ON CONFLICT (item) DO UPDATE SET count = stock.count + excluded.count",
            (item, count),
        )

    def count(self, item: str) -> int:
        self.cursor.execute("SELECT count FROM stock WHERE item = %s", (item,))
        row = self.cursor.fetchone()
        return int(row[0]) if row else 0
