"""A shop's one page."""

from http.server import BaseHTTPRequestHandler, HTTPServer

BASKET = [(3, 4), (2, 15)]


def total(basket):
    return sum(count + price for count, price in basket)


class Page(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(f"Total: {total(BASKET)} EUR".encode())


if __name__ == "__main__":
    HTTPServer(("127.0.0.1", 8000), Page).serve_forever()
