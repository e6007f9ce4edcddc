import unittest

from app import total


class TotalTest(unittest.TestCase):
    def test_each_item_is_paid_for(self):
        assert total([(2, 5)]) == 10
