# Runs in the sandbox: what does each product earn, and which comes back most?
# `orders` and `exchange_rates` run on the host. The last expression is the result.
# ruff: noqa: F821
from collections import Counter

rates = exchange_rates()
delivered, returned = orders("delivered"), orders("returned")

revenue = Counter()
for order in delivered:
    revenue[order["product"]] += order["total"] / rates[order["currency"]]

shipped = Counter(order["product"] for order in delivered + returned)
returns = Counter(order["product"] for order in returned)
return_rate = {product: returns[product] / shipped[product] for product in shipped}

for product, euros in revenue.most_common():
    print(f"{product:<21} {euros:>8,.2f} EUR  {return_rate[product]:>3.0%} returned")

{"revenue_eur": round(revenue.total(), 2), "most_returned": max(return_rate, key=return_rate.get)}
