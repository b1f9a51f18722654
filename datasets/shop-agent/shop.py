"""The tools. Each conversation gets a new shop, which holds that customer's orders."""


class Shop:
    def __init__(self, case):
        self.email, self.orders = case["email"], case["orders"]
        self.statuses = dict.fromkeys(self.orders, "unchanged")

    def find_orders(self, email: str):
        """List a customer's orders, as items by order number."""
        return self.orders if email == self.email else {}

    def cancel(self, order: str):
        """Cancel an order that has not been sent."""
        return self._change(order, "cancelled")

    def refund(self, order: str):
        """Refund an order that has arrived."""
        return self._change(order, "refunded")

    def _change(self, order, status):
        if order not in self.orders:
            raise ValueError(f"there is no order {order}")
        self.statuses[order] = status
        return f"Order {order} is {status}."

    def state(self):
        return self.statuses
