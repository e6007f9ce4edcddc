"""Writes orders.csv: a quarter's orders of an imaginary kitchen shop. All of it is synthetic."""

import csv
import random
from datetime import date, timedelta
from pathlib import Path

# Price in euros, and the chance of a return.
PRODUCTS = {
    "Burr grinder": (89.00, 0.06),
    "Cast-iron pan, 28 cm": (54.50, 0.03),
    "Chef's knife": (72.00, 0.04),
    "Crêpe pan": (31.90, 0.05),
    "Gooseneck kettle": (64.90, 0.22),
    "Linen apron": (24.00, 0.09),
}
CURRENCIES = {"DE": "EUR", "DK": "DKK", "FR": "EUR", "GB": "GBP", "SE": "SEK"}
PER_EURO = {"EUR": 1.0, "DKK": 7.5, "GBP": 0.85, "SEK": 11.0}


def main() -> None:
    chance = random.Random(7)
    days = sorted(chance.randrange(90) for _ in range(400))
    with Path(__file__).with_name("orders.csv").open("w", encoding="utf-8", newline="") as file:
        table = csv.writer(file, lineterminator="\n")
        table.writerow(
            ["order_id", "date", "country", "product", "quantity", "total", "currency", "status"]
        )
        for number, day in enumerate(days, start=10_001):
            [country] = chance.choices(list(CURRENCIES), weights=[6, 2, 4, 5, 3])
            product = chance.choice(list(PRODUCTS))
            price, returns = PRODUCTS[product]
            [quantity] = chance.choices([1, 2, 3], weights=[8, 2, 1])
            [status] = chance.choices(
                ["delivered", "returned", "cancelled"], weights=[0.96 - returns, returns, 0.04]
            )
            currency = CURRENCIES[country]
            total = f"{price * quantity * PER_EURO[currency]:.2f}"
            placed = date(2025, 1, 1) + timedelta(days=day)
            table.writerow(
                [f"A{number}", placed, country, product, quantity, total, currency, status]
            )


if __name__ == "__main__":
    main()
