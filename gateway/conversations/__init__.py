"""The state of the Responses API, which the gateway keeps in the vendor's place: responses, conversations and items.

policy      whether anything is stored, for how long, and how much for each account
items       encrypted items, as chains that share their beginnings and as conversations' lists
records     responses and conversations, which own the items and expire
references  items that a request names by id
turns       one request's use of all that: the history that it continues, and what is saved of it
listing     pages of items, as the API shows them
"""
