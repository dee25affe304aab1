"""The record types and their encoding: one stream serves sockets, files and SSH. No I/O.

Only `rows`, `decoder` and `encoder` need more than the standard library.
"""
