"""Translates requests and replies among the wire formats. Start reading at `translate.py`.

A request is decoded into one neutral form (`types.py`) and encoded for the upstream. If client and upstream share a
format, the call is a passthrough: the client's own body is patched instead. The package is pure: it uses no web
framework, network, database or clock.
"""
