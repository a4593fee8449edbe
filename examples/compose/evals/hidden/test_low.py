from stock import Stock


def test_low_items_are_listed_by_name() -> None:
    stock = Stock()
    for item, count in [("tea", 1), ("rice", 3), ("oats", 2)]:
        stock.add(item, count)
    assert stock.low(3) == ["oats", "tea"]
