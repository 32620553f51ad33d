"""Buying credit.

processors  what the operator has set up
checkout    getting an order's payment page, and asking its processor about it
orders      the record of each order, and all that an order does to a balance
epay, stripe_checkout   each processor's protocol
codes       codes for credit and for invitations
"""
