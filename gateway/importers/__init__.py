"""`gateway import`: reading another gateway's data, and making it this one's.

site       what a site has, in no program's terms
report     what could not be carried, and what to do about it
databases  reading SQLite, MySQL and PostgreSQL without writing to them
one_api/   one-api and its descendant new-api, whose tables are alike
litellm/   LiteLLM's config file and virtual keys
writing/   storing a site in one transaction, or catching up with one that was stored before
"""
