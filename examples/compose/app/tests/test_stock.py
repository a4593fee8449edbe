from stock import Stock


def test_deliveries_add_up() -> None:
    stock = Stock()
    stock.add("tea", 2)
    stock.add("tea", 3)
    assert stock.count("tea") == 5


def test_an_unknown_item_has_none() -> None:
    assert Stock().count("tea") == 0
