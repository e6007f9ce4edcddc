"""The task that every framework is given: a program that fails, and then one that works."""

FAILING = "print('looking')\nprice = prices['kettle']"
WORKING = "await price(sku='kettle') * 3"


def is_the_failure(text):
    return "looking" in text and "NameError" in text and "line 2" in text
