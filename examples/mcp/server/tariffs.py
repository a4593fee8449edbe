"""An MCP server with a made-up carrier's tariffs, on the official Python SDK."""

import math

from mcp.server import MCPServer

ZONES = {"FR": "near", "DE": "near", "NO": "north", "IS": "north", "JP": "far", "NZ": "far"}
# In cents: for the first kilogram, and for each further one that is begun.
RATES = {"near": (650, 110), "north": (1240, 265), "far": (2180, 590)}

server = MCPServer("tariffs", instructions="Today's prices for sending parcels.")


def quote(country: str, kilograms: float) -> int:
    """The price in cents of sending a parcel to a country, given by its two-letter code."""
    first, further = RATES[ZONES[country.upper()]]
    return first + further * max(math.ceil(kilograms) - 1, 0)


def countries() -> list[str]:
    """The two-letter codes of the countries that parcels can go to."""
    return sorted(ZONES)


if __name__ == "__main__":
    server.add_tool(quote)
    server.add_tool(countries)
    server.run()
