import pytest

from orders_demo.shop.services import stock_catalogue


@pytest.fixture
def catalogue(db):
    return {product.name: product for product in stock_catalogue()}
