"""Plans: a price buys allowances of dollars, over several windows at once, for a term.

terms          what a plan offers, and how that is typed
windows        when an allowance starts afresh
subscriptions  a plan that an account has: buying, refunding and ending it
allowances     what holds may count on, and what settlement takes
reports        plans and subscriptions as commands, pages and the admin API show them
"""
