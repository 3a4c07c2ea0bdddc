"""Stand-ins for a payment gateway and a carrier.

They keep their own records, outside the shop's transactions, as a remote service would.
"""
